<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc.dtd">
<!-- Made up: two cores with MCDRAM, of which a cgroup hides CPU 0. -->
<topology>
  <object type="Machine" cpuset="0x0000000f" allowed_cpuset="0x0000000e">
    <distances nbobjs="2" relative_depth="2" latency_base="10.000000">
      <latency value="1.000000"/><latency value="3.100000"/><latency value="3.100000"/><latency value="1.000000"/>
    </distances>
    <object type="Socket" cpuset="0x0000000f">
      <object type="NUMANode" os_index="0" cpuset="0x0000000f" local_memory="8589934592">
        <object type="Cache" cpuset="0x0000000f" cache_size="1048576" depth="2" cache_type="0">
          <object type="Cache" cpuset="0x00000005" cache_size="32768" depth="1" cache_type="2">
            <object type="Core" cpuset="0x00000005">
              <object type="PU" os_index="0" cpuset="0x00000001"/><object type="PU" os_index="2" cpuset="0x00000004"/>
            </object>
          </object>
          <object type="Core" cpuset="0x0000000a">
            <object type="PU" os_index="1" cpuset="0x00000002"/><object type="PU" os_index="3" cpuset="0x00000008"/>
          </object>
        </object>
      </object>
      <object type="NUMANode" os_index="1" cpuset="0x0" local_memory="1073741824"><info name="Type" value="MCDRAM"/></object>
    </object>
  </object>
</topology>
