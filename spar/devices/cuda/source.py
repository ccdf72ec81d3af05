"""The CUDA source around a kernel's body. A row of the grid is one job of the batch."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from spar.devices.base import GUARD_BITS, Layout
from spar.devices.c_printer import Dialect, Printer, stored_type_name, type_name
from spar.kernel import ir

THREADS = 128  # of a block. A block holds its place until its slowest warp is done, so small is good.
TILE_WIDTH = 8  # where loops diverge, a warp takes a patch of an image, whose pixels go the same way
RECURSIVE_BLOCKS = 4  # on a multiprocessor at least, or inlined recursion takes every register
MAX_SHARED_BYTES = 2**14
BLOCKS, FINISHED_BLOCKS = Layout.OWN, Layout.OWN + 1

Variable = tuple[str, str, str]  # its C type, name and value

_WORD_ATOMICS = {"add": "Add", "and_": "And", "or_": "Or", "xor": "Xor", "min": "Min", "max": "Max"}
CUDA = Dialect(
    read_only_load="__ldg({0})",
    atomics={
        **{
            (op, t): f"atomic{name}({{0}}, {{1}})"
            for op, name in _WORD_ATOMICS.items()
            for t in ("i32", "u32", "u64")
        },
        **{
            (op, "i64"): f"atomic{_WORD_ATOMICS[op]}((u64*){{0}}, (u64){{1}})"
            for op in ("add", "and_", "or_", "xor")
        },
        ("add", "double"): "atomicAdd({0}, {1})",  # the one for floats flushes tiny values to zero
    },
    narrow_result="opaque({0})",
    keep_function='asm volatile("" :: "l"(&call<decltype({0}){1}>));',
    any_atomic="update({0}, [&](auto old) {{ return {1}; }})",
)

PREAMBLE = f"""\
typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32; typedef unsigned long long u64;
#define INFINITY __longlong_as_double(0x7ff0000000000000)
#define NAN __longlong_as_double(0x7ff8000000000000)
#define INLINE __device__ __forceinline__

INLINE bool add_fits(i64 a, i64 b) {{ i64 r = (u64)a + (u64)b; return ((a ^ r) & (b ^ r)) >= 0; }}
INLINE bool sub_fits(i64 a, i64 b) {{ i64 r = (u64)a - (u64)b; return ((a ^ b) & (a ^ r)) >= 0; }}
INLINE bool mul_fits(i64 a, i64 b) {{ return __mul64hi(a, b) == (i64)((u64)a * (u64)b) >> 63; }}

// Ends the thread where it stands: a jump to a common end would keep a warp's other threads from
// meeting again after each branch. Barriers do not wait for it, and a failed job's sums are not read.
INLINE void fail(i64* row, u64 iteration, u32 guard) {{
  atomicMin((u64*)row + {Layout.FAILURE}, iteration << {GUARD_BITS} | guard);
  asm volatile("exit;");
}}

// The same for recursive code, which then has no registers to spend on it.
__shared__ i64 *block_row, iterations[{THREADS}];
__device__ __noinline__ void fail(u32 guard) {{ fail(block_row, iterations[threadIdx.x], guard); }}

// Keeps arithmetic in 32 bits. In 16, ptxas takes the absolute value of -32768 to be positive.
INLINE u32 opaque(u32 value) {{ asm("" : "+r"(value)); return value; }}

// ptxas 12.9 and 13.0 crash on a recursive function whose calls they find dead, unless its address is taken.
template <class F, class... Args> __device__ auto call(const F& f, Args... args) {{ return f(f, args...); }}

template <class To, class From> INLINE To same_bits(From from) {{
  union {{ From from; To to; }} both = {{from}};
  return both.to;
}}

template <int size> struct Word {{ typedef u32 type; }};
template <> struct Word<8> {{ typedef u64 type; }};

template <class T, class F> INLINE void update(T* cell, F change) {{
  typedef typename Word<sizeof(T)>::type W;
  union {{ T value; W bits; }} seen, wanted;
  seen.value = *(volatile T*)cell;
  for (;;) {{
    wanted.value = change(seen.value);
    if (wanted.bits == seen.bits) return;
    W found = atomicCAS((W*)cell, seen.bits, wanted.bits);
    if (found == seen.bits) return;
    seen.bits = found;
  }}
}}

// Joins the states of a block's threads in a fixed order. Thread 0 gets the result.
template <class S> INLINE S join_block(S own) {{
  __shared__ S warps[{THREADS // 32}];
  for (int distance = 1; distance < 32; distance *= 2) {{
    union {{ S state; u64 words[sizeof(S) / 8]; }} other = {{own}};
    #pragma unroll
    for (int n = 0; n < sizeof(S) / 8; n++) other.words[n] = __shfl_xor_sync(~0u, other.words[n], distance);
    own = join(own, other.state);
  }}
  __syncthreads();
  if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = own;
  __syncthreads();
  if (threadIdx.x == 0)
    for (int n = 1; n < {THREADS // 32}; n++) own = join(own, warps[n]);
  return own;
}}

// What another block has written is not in this one's cache.
template <class S> INLINE S load_fresh(const char* at) {{
  union {{ u64 words[sizeof(S) / 8]; S state; }} loaded;
  #pragma unroll
  for (int n = 0; n < sizeof(S) / 8; n++) loaded.words[n] = __ldcg((const u64*)at + n);
  return loaded.state;
}}
"""


def blocks_for(counts: Sequence[int], is_tiled: bool) -> int:
    if not is_tiled:
        return -(-math.prod(counts) // THREADS)
    return -(-counts[-1] // TILE_WIDTH) * -(-math.prod(counts[:-1]) // (THREADS // TILE_WIDTH))


def source_of(kernel: ir.Kernel, is_tiled: bool = False) -> str:
    """Every address is an offset into `memory`: the rows, each job's result, and each block's."""
    layout = Layout(kernel)
    p = Printer(CUDA, layout.guard_numbers)
    for reduction in kernel.reductions:
        p.reduction(reduction, "INLINE")
    resident = f", {RECURSIVE_BLOCKS}" if ir.has(ir.Function, kernel.body) else ""
    p.line(f'extern "C" __global__ void __launch_bounds__({THREADS}{resident})')
    with p.braces("run(char* memory, i64 rows, i64 results, i64 parts)"):
        p.line(f"i64* row = (i64*)(memory + rows + blockIdx.y * {layout.row.size}ll);")
        p.line(f"const u32 blocks = __ldg(row + {BLOCKS});")
        p.line("if (blockIdx.x >= blocks) return;")
        written = ir.buffers_of(ir.Store, kernel.body) | {ir.ARENA}
        _declare_arguments(p, kernel, layout, written)
        for reduction in kernel.reductions:
            p.line(f"{p.name(reduction)}_t {p.name(reduction)} = {_identity(p, reduction)};")
        _iterations(p, kernel, layout, written, is_tiled)
        if kernel.reductions:
            _join_blocks(p, layout)
    return PREAMBLE + "\n" + "\n".join(p.lines) + "\n"


def _identity(p: Printer, reduction: ir.Reduction) -> str:
    return f"{{{', '.join(map(p.name, reduction.identity))}}}"


def _arguments(kernel: ir.Kernel, layout: Layout, written: set[ir.Buffer], p: Printer) -> Iterator[Variable]:
    """What all threads of a block know alike."""

    def word(slot: int) -> str:
        return f"__ldg(row + {slot})"

    given = kernel.given
    yield "i64", p.name(given.team), "(i64)blockIdx.x"
    yield "i64", p.name(given.arena_words), word(layout.ROOM)
    yield "i64", p.name(given.depth), word(layout.ROOM + 1)
    if layout.has_arena:  # the threads' words alternate, so that a warp reads whole lines
        own = f"blockIdx.x * {word(layout.ROOM)} * {THREADS}"
        yield "i64*", p.name(ir.ARENA), f"(i64*)(memory + {word(layout.ARENA)}) + {own}"
    for param, slot in layout.params.items():
        place = f"(const {stored_type_name(param.type)}*)(row + {slot})"
        yield type_name(param.type), p.name(param), f"({type_name(param.type)})__ldg({place})"
    for buffer, slot in layout.buffers.items():
        array, pointer = p.name(buffer), f"{stored_type_name(buffer.type)}*"
        yield pointer, array, f"({pointer})(memory + {word(slot)})"
        for axis in range(len(buffer.strides) - (not buffer.on_device)):
            yield "i64", f"{array}_stride{axis}", word(slot + 2 + axis)
        if buffer in written and not (buffer.operator or buffer.on_device):
            # The last stride's slot is free for the flag.
            yield "bool", f"{array}_tracked", f"{word(slot + 1 + len(buffer.strides))} != 0"
            yield "char*", f"{array}_written", f"memory + {word(slot + 1)}"


def _shares_arguments(kernel: ir.Kernel, layout: Layout) -> bool:
    """Held in registers, they would all be saved and restored at each recursive call."""
    return ir.has(ir.Function, kernel.body) and layout.row.size <= MAX_SHARED_BYTES


def _declare_arguments(p: Printer, kernel: ir.Kernel, layout: Layout, written: set[ir.Buffer]) -> None:
    arguments = list(_arguments(kernel, layout, written, p))
    if _shares_arguments(kernel, layout):
        types, names, values = zip(*arguments, strict=True)
        p.line(f"struct Arguments {{ {' '.join(map('{} {};'.format, types, names))} }};")
        p.line("__shared__ Arguments arguments;")
        p.line(f"if (threadIdx.x == 0) block_row = row, arguments = {{{', '.join(values)}}};")
        p.line("__syncthreads();")
        p.line(f"#define ARGUMENTS [{', '.join(names)}] = arguments")
        p.function_start = "const auto& ARGUMENTS;"
        p.inner_loop_start = "if (const auto ARGUMENTS; true)"  # a copy, or each round would read them again
        p.line(p.function_start)
    else:
        for type, name, value in arguments:
            p.line(f"{type} {name} = {value};")
    p.declare(kernel.given.lane, "threadIdx.x")
    if layout.has_arena:
        p.line(f"const i64 {p.name(ir.ARENA)}_stride0 = {THREADS};")
        p.line(f"{p.name(ir.ARENA)}[threadIdx.x] = 0;")


def _iterations(
    p: Printer, kernel: ir.Kernel, layout: Layout, written: set[ir.Buffer], is_tiled: bool
) -> None:
    counts = [f"count{n}" for n in range(len(kernel.indices))]
    for n, count in enumerate(counts):
        p.line(f"const i64 {count} = __ldg(row + {layout.COUNTS + n});")
    p.line(f"const i64 total = {' * '.join(counts)};")
    order, outermost = p.name(kernel.given.order), p.name(kernel.indices[0])
    start = f"blockIdx.x * {THREADS}ll + threadIdx.x"
    width, height = counts[-1], THREADS // TILE_WIDTH
    if is_tiled:
        p.line(f"const i64 across = ({width} + {TILE_WIDTH - 1}) / {TILE_WIDTH};")
        p.line(f"const i64 down = {' * '.join(counts[:-1])};")
        head = (
            f"for (i64 tile = blockIdx.x; tile < across * ((down + {height - 1}) / {height}); tile += blocks)"
        )
    else:
        head = f"for (i64 {order} = {start}; {order} < total; {order} += blocks * {THREADS}ll)"
    with p.braces(head):
        if is_tiled:
            p.line("const i64 band = total >> 32 ? tile / across : (u32)tile / (u32)across;")
            p.line(f"const i64 x = (tile - band * across) * {TILE_WIDTH} + threadIdx.x % {TILE_WIDTH};")
            p.line(f"const i64 y = band * {height} + threadIdx.x / {TILE_WIDTH}, {order} = y * {width} + x;")
            p.line(f"if (x >= {width} || y >= down) continue;")
        rest = order
        for index, count in zip(kernel.indices[:0:-1], counts[:0:-1], strict=True):
            outer = f"{p.name(index)}_outer"
            p.line(f"const i64 {outer} = total >> 32 ? {rest} / {count} : (u32){rest} / (u32){count};")
            p.declare(index, f"{rest} - {outer} * {count}")
            rest = outer
        p.declare(kernel.indices[0], rest)
        if _shares_arguments(kernel, layout):
            p.line(f"iterations[threadIdx.x] = {outermost};")
            p.statements(kernel.body, written, "fail({});".format)
        else:
            p.statements(
                kernel.body, written, f"fail(row, {outermost}, {{}}); __builtin_unreachable();".format
            )


def _join_blocks(p: Printer, layout: Layout) -> None:
    """Each block leaves its state behind, and the one that finishes last joins them all."""
    size = layout.state.size
    p.line(f"char* first_part = memory + parts + blockIdx.y * (i64)gridDim.x * {size};")
    for reduction, slot in layout.states.items():
        state = p.name(reduction)
        p.line(f"{state} = join_block({state});")
        p.line(
            f"if (threadIdx.x == 0) *({state}_t*)(first_part + blockIdx.x * {size}ll + {8 * slot}) = {state};"
        )
    p.line("__shared__ bool is_last;")
    with p.braces("if (threadIdx.x == 0)"):
        p.line("__threadfence();")
        p.line(f"is_last = atomicAdd((u64*)row + {FINISHED_BLOCKS}, 1ull) == blocks - 1;")
        p.line("__threadfence();")
    p.line("__syncthreads();")
    p.line("if (!is_last) return;")
    for reduction, slot in layout.states.items():
        state = p.name(reduction)
        p.line(f"{state} = {_identity(p, reduction)};")
        with p.braces(f"for (i64 part = threadIdx.x; part < blocks; part += {THREADS})"):
            p.line(
                f"{state} = join({state}, load_fresh<{state}_t>(first_part + part * {size} + {8 * slot}));"
            )
        p.line(f"{state} = join_block({state});")
        place = f"memory + results + blockIdx.y * {size}ll + {8 * slot}"
        p.line(f"if (threadIdx.x == 0) *({state}_t*)({place}) = {state};")
