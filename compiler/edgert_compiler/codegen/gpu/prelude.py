"""The macros that kernels are written in. Most have the one form from which Mesa's Midgard compiler makes good code."""

from ...targets.gpus import Gpu

WIDTHS = (4, 8, 16)
GROUP = "fixed_group"

# An address is a pointer, a variable number of bytes and a constant number of elements. The casts keep Mesa from adding
# the last two up, so that the constant goes into the instruction. TVM's vector literals are not valid. If one is
# stored as it is, Oclgrind stores its undefined start first, and reports that.
_COMMON = """\
#define make_float4(a, b, c, d) ((float4)(a, b, c, d) + 0.0f)
#define at(type, p, bytes, k) ((__global type *)((__global char *)(p) + (bytes)) + (k))
#define load_float(p, i, k) (*at(float, p, i, k))
#define load_half(p, i, k) vload_half(0, at(half, p, i, k))
#define store_half(p, i, k, v) vstore_half(v, 0, at(half, p, i, k))
#define load_unaligned_float4(p, i, k) vload4(0, at(float, p, i, k))
#define load_unaligned_half4(p, i, k) vload_half4(0, at(half, p, i, k))
"""

# Mesa takes vloadn apart into n loads.
_FLOATS = """\
#define load_float{n}(p, i, k) (*(__global float{n} *)at(float, p, i, k))
#define store_float{n}(p, i, k, v) load_float{n}(p, i, k) = (v)
"""

# TVM asks for cl_khr_fp16 as soon as it sees a half, so it is shown 16-bit integers.
_HALVES = """\
#define load_half{n}(p, i, k) vloada_half{n}(0, at(half, p, i, k))
#define store_half{n}(p, i, k, v) vstorea_half{n}(v, 0, at(half, p, i, k))
"""

# Mesa takes vloada_half4 apart too, but it joins four conversions of one half.
_FOUR_HALVES_AT_ONCE = """\
float widen(ushort bits) { return vload_half(0, (const half *)&bits); }
ushort narrow(float value) { ushort bits; vstore_half(value, 0, (half *)&bits); return bits; }
float4 widen4(ushort4 v) { return (float4)(widen(v.x), widen(v.y), widen(v.z), widen(v.w)); }
ushort4 narrow4(float4 v) { return (ushort4)(narrow(v.x), narrow(v.y), narrow(v.z), narrow(v.w)); }
#define load_half4(p, i, k) widen4(*(__global ushort4 *)at(ushort, p, i, k))
#define store_half4(p, i, k, v) *(__global ushort4 *)at(ushort, p, i, k) = narrow4(v)
"""

# Mesa allows 8 registers, or 16 if a kernel promises groups of at most 64. The shim can release it from the promise.
# Mesa also unrolls short loops whatever a pragma says, and then starts more loads than there are registers for,
# and it computes a pointer again wherever it is used, unless that was done with integers.
_FEW_REGISTERS = f"""\
#ifdef ANY_GROUP
#define {GROUP}(x, y, z)
#else
#define {GROUP}(x, y, z) __attribute__((reqd_work_group_size(x, y, z)))
#endif
#define rolled(n) ((n) + ((int)get_global_id(0) >> 31))
#define advance(p, bytes) ((size_t)(p) + (bytes))
"""
_MANY_REGISTERS = """\
#define rolled(n) (n)
#define advance(p, bytes) at(char, p, bytes, 0)
"""


def prelude(gpu: Gpu) -> str:
    floats, (four_halves, *halves) = ([form.format(n=n) for n in WIDTHS] for form in (_FLOATS, _HALVES))
    by_driver = f"#ifdef cl_arm_core_id\n{four_halves}#else\n{_FOUR_HALVES_AT_ONCE}#endif\n"  # Arm's needs no help
    own = by_driver + _FEW_REGISTERS if gpu.registers else four_halves + _MANY_REGISTERS
    return "".join([_COMMON, *floats, *halves, own])
