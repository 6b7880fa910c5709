// Prints the count of threads that a C++ program would start.
#include <cstdio>
#include <thread>

int main() { std::printf("%u\n", std::thread::hardware_concurrency()); }
