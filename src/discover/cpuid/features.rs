//! The instruction set extensions that both the processor and the operating system support.

use raw_cpuid::CpuIdReader;

use super::Leaves;

/// The bits of XCR0 that must be on before a feature's registers survive a context switch.
const YMM: u64 = 0x6;
const ZMM: u64 = 0xe6;
const TILES: u64 = 0x6_0000;

/// Leaf, subleaf and register (0 is EAX).
type Place = (u32, u32, usize);
const BASIC_ECX: Place = (1, 0, 2);
const EXTENDED_ECX: Place = (0x8000_0001, 0, 2);
const LEAF7_EBX: Place = (7, 0, 1);
const LEAF7_ECX: Place = (7, 0, 2);
const LEAF7_EDX: Place = (7, 0, 3);
const LEAF7_1_EAX: Place = (7, 1, 0);

const FEATURES: &[(&str, Place, u32, u64)] = &[
    ("sse3", BASIC_ECX, 0, 0),
    ("ssse3", BASIC_ECX, 9, 0),
    ("sse4_1", BASIC_ECX, 19, 0),
    ("sse4_2", BASIC_ECX, 20, 0),
    ("sse4a", EXTENDED_ECX, 6, 0),
    ("avx", BASIC_ECX, 28, YMM),
    ("fma", BASIC_ECX, 12, YMM),
    ("fma4", EXTENDED_ECX, 16, YMM),
    ("xop", EXTENDED_ECX, 11, YMM),
    ("f16c", BASIC_ECX, 29, YMM),
    ("avx2", LEAF7_EBX, 5, YMM),
    ("avx512f", LEAF7_EBX, 16, ZMM),
    ("avx512cd", LEAF7_EBX, 28, ZMM),
    ("avx512vl", LEAF7_EBX, 31, ZMM),
    ("avx512dq", LEAF7_EBX, 17, ZMM),
    ("avx512bw", LEAF7_EBX, 30, ZMM),
    ("avx512ifma", LEAF7_EBX, 21, ZMM),
    ("avx512vbmi", LEAF7_ECX, 1, ZMM),
    ("avx512_vbmi2", LEAF7_ECX, 6, ZMM),
    ("avx512_vpopcntdq", LEAF7_ECX, 14, ZMM),
    ("avx512_vnni", LEAF7_ECX, 11, ZMM),
    ("avx512_bitalg", LEAF7_ECX, 12, ZMM),
    ("avx512_bf16", LEAF7_1_EAX, 5, ZMM),
    ("avx512_fp16", LEAF7_EDX, 23, ZMM),
    ("amx_tile", LEAF7_EDX, 24, TILES),
    ("amx_int8", LEAF7_EDX, 25, TILES),
    ("amx_bf16", LEAF7_EDX, 22, TILES),
];

pub(super) fn usable<R: CpuIdReader>(leaves: &Leaves<R>, enabled_state: u64) -> Vec<&'static str> {
    // A virtual machine traps every CPUID, so no leaf is asked for twice.
    let answers =
        [(1, 0), (7, 0), (7, 1), (0x8000_0001, 0)].map(|(leaf, subleaf)| (leaf, subleaf, leaves.get(leaf, subleaf)));
    let register = |(leaf, subleaf, register): Place| {
        let found = answers.iter().find(|answer| (answer.0, answer.1) == (leaf, subleaf));
        found.map_or(0, |(.., found)| [found.eax, found.ebx, found.ecx, found.edx][register])
    };
    let last_subleaf = register((7, 0, 0));
    let state = if register(BASIC_ECX) >> 27 & 1 == 1 { enabled_state } else { 0 };
    let has = |&&(_, place, bit, needs): &&(&str, Place, u32, u64)| {
        place.1 <= last_subleaf && state & needs == needs && register(place) >> bit & 1 == 1
    };
    FEATURES.iter().filter(has).map(|row| row.0).collect()
}
