# One test of two ranks with a GPU each, as CMake would write it.
add_test(pair launch -n 2 -- report)
set_tests_properties(pair PROPERTIES RESOURCE_GROUPS "2,gpus:1" ENVIRONMENT CTEST_KOKKOS_DEVICE_TYPE=gpus)
