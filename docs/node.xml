<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<!-- A made-up node for the manual: two sockets of 32 cores, four GPUs numbered against the NUMA order, two adapters. -->
<topology version="2.0">
<object type="Machine" cpuset="0xffffffff,0xffffffff,0xffffffff,0xffffffff">
 <object type="Package" cpuset="0xffffffff,,0xffffffff">
  <info name="CPUVendor" value="AuthenticAMD"/><info name="CPUFamilyNumber" value="25"/><info name="CPUModelNumber" value="1"/>
  <object type="Group" cpuset="0x0000ffff,,0x0000ffff">
   <object type="NUMANode" os_index="0" cpuset="0x0000ffff,,0x0000ffff" local_memory="137438953472"/>
   <object type="L3Cache" cpuset="0x000000ff,,0x000000ff" cache_size="33554432" depth="3" cache_type="0">
    <object type="Core" cpuset="0x00000001,,0x00000001"><object type="PU" cpuset="0x00000001"/><object type="PU" cpuset="0x00000001,,0x0"/></object>
    <object type="Core" cpuset="0x00000002,,0x00000002"><object type="PU" cpuset="0x00000002"/><object type="PU" cpuset="0x00000002,,0x0"/></object>
    <object type="Core" cpuset="0x00000004,,0x00000004"><object type="PU" cpuset="0x00000004"/><object type="PU" cpuset="0x00000004,,0x0"/></object>
    <object type="Core" cpuset="0x00000008,,0x00000008"><object type="PU" cpuset="0x00000008"/><object type="PU" cpuset="0x00000008,,0x0"/></object>
    <object type="Core" cpuset="0x00000010,,0x00000010"><object type="PU" cpuset="0x00000010"/><object type="PU" cpuset="0x00000010,,0x0"/></object>
    <object type="Core" cpuset="0x00000020,,0x00000020"><object type="PU" cpuset="0x00000020"/><object type="PU" cpuset="0x00000020,,0x0"/></object>
    <object type="Core" cpuset="0x00000040,,0x00000040"><object type="PU" cpuset="0x00000040"/><object type="PU" cpuset="0x00000040,,0x0"/></object>
    <object type="Core" cpuset="0x00000080,,0x00000080"><object type="PU" cpuset="0x00000080"/><object type="PU" cpuset="0x00000080,,0x0"/></object>
   </object>
   <object type="L3Cache" cpuset="0x0000ff00,,0x0000ff00" cache_size="33554432" depth="3" cache_type="0">
    <object type="Core" cpuset="0x00000100,,0x00000100"><object type="PU" cpuset="0x00000100"/><object type="PU" cpuset="0x00000100,,0x0"/></object>
    <object type="Core" cpuset="0x00000200,,0x00000200"><object type="PU" cpuset="0x00000200"/><object type="PU" cpuset="0x00000200,,0x0"/></object>
    <object type="Core" cpuset="0x00000400,,0x00000400"><object type="PU" cpuset="0x00000400"/><object type="PU" cpuset="0x00000400,,0x0"/></object>
    <object type="Core" cpuset="0x00000800,,0x00000800"><object type="PU" cpuset="0x00000800"/><object type="PU" cpuset="0x00000800,,0x0"/></object>
    <object type="Core" cpuset="0x00001000,,0x00001000"><object type="PU" cpuset="0x00001000"/><object type="PU" cpuset="0x00001000,,0x0"/></object>
    <object type="Core" cpuset="0x00002000,,0x00002000"><object type="PU" cpuset="0x00002000"/><object type="PU" cpuset="0x00002000,,0x0"/></object>
    <object type="Core" cpuset="0x00004000,,0x00004000"><object type="PU" cpuset="0x00004000"/><object type="PU" cpuset="0x00004000,,0x0"/></object>
    <object type="Core" cpuset="0x00008000,,0x00008000"><object type="PU" cpuset="0x00008000"/><object type="PU" cpuset="0x00008000,,0x0"/></object>
   </object>
   <object type="Bridge" pci_busid="0000:d0:01.0">
    <object type="PCIDev" pci_busid="0000:d1:00.0" pci_type="0302 [10de:20b0] [10de:0000] a1"/>
   </object>
  </object>
  <object type="Group" cpuset="0xffff0000,,0xffff0000">
   <object type="NUMANode" os_index="1" cpuset="0xffff0000,,0xffff0000" local_memory="137438953472"/>
   <object type="L3Cache" cpuset="0x00ff0000,,0x00ff0000" cache_size="33554432" depth="3" cache_type="0">
    <object type="Core" cpuset="0x00010000,,0x00010000"><object type="PU" cpuset="0x00010000"/><object type="PU" cpuset="0x00010000,,0x0"/></object>
    <object type="Core" cpuset="0x00020000,,0x00020000"><object type="PU" cpuset="0x00020000"/><object type="PU" cpuset="0x00020000,,0x0"/></object>
    <object type="Core" cpuset="0x00040000,,0x00040000"><object type="PU" cpuset="0x00040000"/><object type="PU" cpuset="0x00040000,,0x0"/></object>
    <object type="Core" cpuset="0x00080000,,0x00080000"><object type="PU" cpuset="0x00080000"/><object type="PU" cpuset="0x00080000,,0x0"/></object>
    <object type="Core" cpuset="0x00100000,,0x00100000"><object type="PU" cpuset="0x00100000"/><object type="PU" cpuset="0x00100000,,0x0"/></object>
    <object type="Core" cpuset="0x00200000,,0x00200000"><object type="PU" cpuset="0x00200000"/><object type="PU" cpuset="0x00200000,,0x0"/></object>
    <object type="Core" cpuset="0x00400000,,0x00400000"><object type="PU" cpuset="0x00400000"/><object type="PU" cpuset="0x00400000,,0x0"/></object>
    <object type="Core" cpuset="0x00800000,,0x00800000"><object type="PU" cpuset="0x00800000"/><object type="PU" cpuset="0x00800000,,0x0"/></object>
   </object>
   <object type="L3Cache" cpuset="0xff000000,,0xff000000" cache_size="33554432" depth="3" cache_type="0">
    <object type="Core" cpuset="0x01000000,,0x01000000"><object type="PU" cpuset="0x01000000"/><object type="PU" cpuset="0x01000000,,0x0"/></object>
    <object type="Core" cpuset="0x02000000,,0x02000000"><object type="PU" cpuset="0x02000000"/><object type="PU" cpuset="0x02000000,,0x0"/></object>
    <object type="Core" cpuset="0x04000000,,0x04000000"><object type="PU" cpuset="0x04000000"/><object type="PU" cpuset="0x04000000,,0x0"/></object>
    <object type="Core" cpuset="0x08000000,,0x08000000"><object type="PU" cpuset="0x08000000"/><object type="PU" cpuset="0x08000000,,0x0"/></object>
    <object type="Core" cpuset="0x10000000,,0x10000000"><object type="PU" cpuset="0x10000000"/><object type="PU" cpuset="0x10000000,,0x0"/></object>
    <object type="Core" cpuset="0x20000000,,0x20000000"><object type="PU" cpuset="0x20000000"/><object type="PU" cpuset="0x20000000,,0x0"/></object>
    <object type="Core" cpuset="0x40000000,,0x40000000"><object type="PU" cpuset="0x40000000"/><object type="PU" cpuset="0x40000000,,0x0"/></object>
    <object type="Core" cpuset="0x80000000,,0x80000000"><object type="PU" cpuset="0x80000000"/><object type="PU" cpuset="0x80000000,,0x0"/></object>
   </object>
   <object type="Bridge" pci_busid="0000:90:01.0">
    <object type="PCIDev" pci_busid="0000:91:00.0" pci_type="0302 [10de:20b0] [10de:0000] a1"/>
    <object type="PCIDev" pci_busid="0000:92:00.0" pci_type="0207 [15b3:101b] [15b3:0000] 00">
     <object type="OSDev" name="mlx5_1"><info name="NodeGUID" value="0"/><info name="Port1State" value="4"/></object>
    </object>
   </object>
  </object>
 </object>
 <object type="Package" cpuset="0xffffffff,,0xffffffff,0x00000000">
  <info name="CPUVendor" value="AuthenticAMD"/><info name="CPUFamilyNumber" value="25"/><info name="CPUModelNumber" value="1"/>
  <object type="Group" cpuset="0x0000ffff,,0x0000ffff,0x00000000">
   <object type="NUMANode" os_index="2" cpuset="0x0000ffff,,0x0000ffff,0x00000000" local_memory="137438953472"/>
   <object type="L3Cache" cpuset="0x000000ff,,0x000000ff,0x00000000" cache_size="33554432" depth="3" cache_type="0">
    <object type="Core" cpuset="0x00000001,,0x00000001,0x00000000"><object type="PU" cpuset="0x00000001,0x0"/><object type="PU" cpuset="0x00000001,,,0x0"/></object>
    <object type="Core" cpuset="0x00000002,,0x00000002,0x00000000"><object type="PU" cpuset="0x00000002,0x0"/><object type="PU" cpuset="0x00000002,,,0x0"/></object>
    <object type="Core" cpuset="0x00000004,,0x00000004,0x00000000"><object type="PU" cpuset="0x00000004,0x0"/><object type="PU" cpuset="0x00000004,,,0x0"/></object>
    <object type="Core" cpuset="0x00000008,,0x00000008,0x00000000"><object type="PU" cpuset="0x00000008,0x0"/><object type="PU" cpuset="0x00000008,,,0x0"/></object>
    <object type="Core" cpuset="0x00000010,,0x00000010,0x00000000"><object type="PU" cpuset="0x00000010,0x0"/><object type="PU" cpuset="0x00000010,,,0x0"/></object>
    <object type="Core" cpuset="0x00000020,,0x00000020,0x00000000"><object type="PU" cpuset="0x00000020,0x0"/><object type="PU" cpuset="0x00000020,,,0x0"/></object>
    <object type="Core" cpuset="0x00000040,,0x00000040,0x00000000"><object type="PU" cpuset="0x00000040,0x0"/><object type="PU" cpuset="0x00000040,,,0x0"/></object>
    <object type="Core" cpuset="0x00000080,,0x00000080,0x00000000"><object type="PU" cpuset="0x00000080,0x0"/><object type="PU" cpuset="0x00000080,,,0x0"/></object>
   </object>
   <object type="L3Cache" cpuset="0x0000ff00,,0x0000ff00,0x00000000" cache_size="33554432" depth="3" cache_type="0">
    <object type="Core" cpuset="0x00000100,,0x00000100,0x00000000"><object type="PU" cpuset="0x00000100,0x0"/><object type="PU" cpuset="0x00000100,,,0x0"/></object>
    <object type="Core" cpuset="0x00000200,,0x00000200,0x00000000"><object type="PU" cpuset="0x00000200,0x0"/><object type="PU" cpuset="0x00000200,,,0x0"/></object>
    <object type="Core" cpuset="0x00000400,,0x00000400,0x00000000"><object type="PU" cpuset="0x00000400,0x0"/><object type="PU" cpuset="0x00000400,,,0x0"/></object>
    <object type="Core" cpuset="0x00000800,,0x00000800,0x00000000"><object type="PU" cpuset="0x00000800,0x0"/><object type="PU" cpuset="0x00000800,,,0x0"/></object>
    <object type="Core" cpuset="0x00001000,,0x00001000,0x00000000"><object type="PU" cpuset="0x00001000,0x0"/><object type="PU" cpuset="0x00001000,,,0x0"/></object>
    <object type="Core" cpuset="0x00002000,,0x00002000,0x00000000"><object type="PU" cpuset="0x00002000,0x0"/><object type="PU" cpuset="0x00002000,,,0x0"/></object>
    <object type="Core" cpuset="0x00004000,,0x00004000,0x00000000"><object type="PU" cpuset="0x00004000,0x0"/><object type="PU" cpuset="0x00004000,,,0x0"/></object>
    <object type="Core" cpuset="0x00008000,,0x00008000,0x00000000"><object type="PU" cpuset="0x00008000,0x0"/><object type="PU" cpuset="0x00008000,,,0x0"/></object>
   </object>
   <object type="Bridge" pci_busid="0000:50:01.0">
    <object type="PCIDev" pci_busid="0000:51:00.0" pci_type="0302 [10de:20b0] [10de:0000] a1"/>
   </object>
  </object>
  <object type="Group" cpuset="0xffff0000,,0xffff0000,0x00000000">
   <object type="NUMANode" os_index="3" cpuset="0xffff0000,,0xffff0000,0x00000000" local_memory="137438953472"/>
   <object type="L3Cache" cpuset="0x00ff0000,,0x00ff0000,0x00000000" cache_size="33554432" depth="3" cache_type="0">
    <object type="Core" cpuset="0x00010000,,0x00010000,0x00000000"><object type="PU" cpuset="0x00010000,0x0"/><object type="PU" cpuset="0x00010000,,,0x0"/></object>
    <object type="Core" cpuset="0x00020000,,0x00020000,0x00000000"><object type="PU" cpuset="0x00020000,0x0"/><object type="PU" cpuset="0x00020000,,,0x0"/></object>
    <object type="Core" cpuset="0x00040000,,0x00040000,0x00000000"><object type="PU" cpuset="0x00040000,0x0"/><object type="PU" cpuset="0x00040000,,,0x0"/></object>
    <object type="Core" cpuset="0x00080000,,0x00080000,0x00000000"><object type="PU" cpuset="0x00080000,0x0"/><object type="PU" cpuset="0x00080000,,,0x0"/></object>
    <object type="Core" cpuset="0x00100000,,0x00100000,0x00000000"><object type="PU" cpuset="0x00100000,0x0"/><object type="PU" cpuset="0x00100000,,,0x0"/></object>
    <object type="Core" cpuset="0x00200000,,0x00200000,0x00000000"><object type="PU" cpuset="0x00200000,0x0"/><object type="PU" cpuset="0x00200000,,,0x0"/></object>
    <object type="Core" cpuset="0x00400000,,0x00400000,0x00000000"><object type="PU" cpuset="0x00400000,0x0"/><object type="PU" cpuset="0x00400000,,,0x0"/></object>
    <object type="Core" cpuset="0x00800000,,0x00800000,0x00000000"><object type="PU" cpuset="0x00800000,0x0"/><object type="PU" cpuset="0x00800000,,,0x0"/></object>
   </object>
   <object type="L3Cache" cpuset="0xff000000,,0xff000000,0x00000000" cache_size="33554432" depth="3" cache_type="0">
    <object type="Core" cpuset="0x01000000,,0x01000000,0x00000000"><object type="PU" cpuset="0x01000000,0x0"/><object type="PU" cpuset="0x01000000,,,0x0"/></object>
    <object type="Core" cpuset="0x02000000,,0x02000000,0x00000000"><object type="PU" cpuset="0x02000000,0x0"/><object type="PU" cpuset="0x02000000,,,0x0"/></object>
    <object type="Core" cpuset="0x04000000,,0x04000000,0x00000000"><object type="PU" cpuset="0x04000000,0x0"/><object type="PU" cpuset="0x04000000,,,0x0"/></object>
    <object type="Core" cpuset="0x08000000,,0x08000000,0x00000000"><object type="PU" cpuset="0x08000000,0x0"/><object type="PU" cpuset="0x08000000,,,0x0"/></object>
    <object type="Core" cpuset="0x10000000,,0x10000000,0x00000000"><object type="PU" cpuset="0x10000000,0x0"/><object type="PU" cpuset="0x10000000,,,0x0"/></object>
    <object type="Core" cpuset="0x20000000,,0x20000000,0x00000000"><object type="PU" cpuset="0x20000000,0x0"/><object type="PU" cpuset="0x20000000,,,0x0"/></object>
    <object type="Core" cpuset="0x40000000,,0x40000000,0x00000000"><object type="PU" cpuset="0x40000000,0x0"/><object type="PU" cpuset="0x40000000,,,0x0"/></object>
    <object type="Core" cpuset="0x80000000,,0x80000000,0x00000000"><object type="PU" cpuset="0x80000000,0x0"/><object type="PU" cpuset="0x80000000,,,0x0"/></object>
   </object>
   <object type="Bridge" pci_busid="0000:10:01.0">
    <object type="PCIDev" pci_busid="0000:11:00.0" pci_type="0302 [10de:20b0] [10de:0000] a1"/>
    <object type="PCIDev" pci_busid="0000:12:00.0" pci_type="0207 [15b3:101b] [15b3:0000] 00">
     <object type="OSDev" name="mlx5_0"><info name="NodeGUID" value="0"/><info name="Port1State" value="4"/></object>
    </object>
   </object>
  </object>
 </object>
</object>
</topology>
