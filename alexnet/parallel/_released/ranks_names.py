from typing import Any, TypeVar

from torch import Tensor

T = TypeVar("T")


class ReleasedNames:
    def own(self: Any, count: int) -> slice:
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def concatenate(self: Any, part: Tensor, dim: int) -> Any:
        return self.all_gather(part, dim)

    def sum_and_keep_own(self: Any, whole: Tensor, dim: int) -> Any:
        return self.reduce_scatter(whole, dim)

    def sum(self: Any, tensor: Tensor) -> Any:
        return self.all_reduce(tensor)

    def start_sum(self: Any, tensor: Tensor) -> Any:
        return self.start_all_reduce(tensor).get_future().then(lambda done: done.value()[0])

    def collect(self: Any, part: Tensor, dim: int) -> Any:
        return self.gather(part, dim)

    def everyones(self: Any, value: T) -> list[T]:
        return list(self.all_gather_object(value))
