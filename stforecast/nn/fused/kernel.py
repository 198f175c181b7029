"""Write a loop over [sample, node] rows, and compile it for this processor."""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count, islice

import torch
from llvmlite import binding, ir

from stforecast.nn.fused.launch import LEADING_WORDS, WORDS_A_TENSOR, Kernel, openmp

INDEX = ir.IntType(64)
_STORED = {torch.float32: ir.FloatType(), torch.bfloat16: ir.IntType(16), torch.int64: INDEX}


class Code(ir.IRBuilder):
    """A kernel under construction, for a `Launch` with tensors of `dtypes`."""

    def __init__(self, dtypes: Sequence[torch.dtype]) -> None:
        function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), [INDEX.as_pointer()]), "kernel")
        super().__init__(function.append_basic_block())
        words = (self.load(self.gep(function.args[0], [INDEX(at)])) for at in count())
        step, first, self.samples, self.nodes = islice(words, LEADING_WORDS)
        self._tensors = []
        for dtype in dtypes:
            address, by_step, by_first, by_sample, by_node = islice(words, WORDS_A_TENSOR)
            offset = self.add(self.mul(step, by_step), self.mul(first, by_first))
            start = self.gep(self.inttoptr(address, _STORED[dtype].as_pointer()), [offset])
            self._tensors.append((start, by_sample, by_node))
        self.thread, self._threads = (
            self.zext(self._call_openmp(name, ir.IntType(32)), INDEX)
            for name in ("omp_get_thread_num", "omp_get_num_threads")
        )

    def row(self, tensor: int, sample: ir.Value, node: ir.Value) -> ir.Value:
        """The address of `tensors[tensor][sample, node]`."""
        start, by_sample, by_node = self._tensors[tensor]
        return self.gep(self.gep(start, [self.mul(sample, by_sample)]), [self.mul(node, by_node)])

    @contextmanager
    def each(self, start: ir.Value, stop: ir.Value, step: int = 1) -> Iterator[ir.Value]:
        """for index in range(start, stop, step)."""
        before, (test, body, after) = self.block, (self.append_basic_block() for _ in range(3))
        self.branch(test)
        self.position_at_end(test)
        index = self.phi(INDEX)
        index.add_incoming(start, before)
        self.cbranch(self.icmp_signed("<", index, stop), body, after)
        self.position_at_end(body)
        yield index
        index.add_incoming(self.add(index, INDEX(step)), self.block)
        self.branch(test)
        self.position_at_end(after)

    def pieces(self, total: int, length: int) -> Iterator[tuple[ir.Value, int]]:
        """(start, length) that cover `total`: once inside a loop over the whole pieces, and once for any rest."""
        if whole := total - total % length:
            with self.each(INDEX(0), INDEX(whole), length) as start:
                yield start, length
        if whole < total:
            yield INDEX(whole), total - whole

    def share_of(self, rows: ir.Value) -> list[ir.Value]:
        """This thread's start and stop."""
        return [self.udiv(self.mul(rows, self.add(self.thread, INDEX(n))), self._threads) for n in (0, 1)]

    def least(self, one: ir.Value, other: ir.Value) -> ir.Value:
        return self.select(self.icmp_signed("<", one, other), one, other)

    def variable(self, value: ir.Value) -> ir.Value:
        """The address of a new variable, which will be kept in a register."""
        with self.goto_entry_block():
            address = self.alloca(value.type)
        self.store(value, address)
        return address

    @contextmanager
    def each_row(self) -> Iterator[tuple[ir.Value, ir.Value]]:
        """(sample, node) over this thread's share, which is the same in every kernel and so stays in its cache."""
        start, stop = self.share_of(self.mul(self.samples, self.nodes))
        last = self.udiv(self.add(stop, self.sub(self.nodes, INDEX(1))), self.nodes)
        with self.each(self.udiv(start, self.nodes), last) as sample:
            low, high = (self.sub(end, self.mul(sample, self.nodes)) for end in (start, stop))
            low = self.select(self.icmp_signed(">", low, INDEX(0)), low, INDEX(0))
            with self.each(low, self.least(high, self.nodes)) as node:
                yield sample, node

    def wait_for_all_threads(self) -> None:
        self._call_openmp("GOMP_barrier", ir.VoidType())

    def compiled(self) -> Kernel:
        self.ret_void()
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        processor = {"cpu": binding.get_host_cpu_name(), "features": binding.get_host_cpu_features().flatten()}
        machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(**processor, jit=True)
        module, passes = binding.parse_assembly(str(self.module)), binding.create_new_module_pass_manager()
        passes.add_sroa_pass()  # variables become registers
        passes.run(module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
        engine = binding.create_mcjit_compiler(module, machine)
        engine.finalize_object()
        return engine

    def _call_openmp(self, name: str, result: ir.Type) -> ir.Value:
        address = INDEX(ctypes.cast(getattr(openmp(), name), ctypes.c_void_p).value)
        return self.call(self.inttoptr(address, ir.FunctionType(result, []).as_pointer()), [])
