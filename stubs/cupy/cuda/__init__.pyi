from cupy.cuda import compiler as compiler
from cupy.cuda import runtime as runtime

class Device:
    id: int

class Stream:
    ptr: int
    def use(self) -> Stream: ...
    def synchronize(self) -> None: ...

class MemoryPointer:
    ptr: int

class MemoryPool:
    def free_all_blocks(self) -> None: ...

def alloc(size: int) -> MemoryPointer: ...
def get_current_stream() -> Stream: ...
