import typedgrad as tg
from typedgrad import D0, D1, D2, Variable, f32, f64, i64
from typedgrad.dims import B, C, Dev, F, K, M, N, S


class Softsign(tg.Function):
    def forward(self, x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
        self.x: Variable = x
        return x / (1 + abs(x))

    def backward(self, gy: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
        return gy / (1 + abs(self.x)) ** 2


y = Softsign()(tg.zeros((2, 3)))  # is: f32 (2, 3) CPU


class Product(tg.Function):
    def forward(self, a: Variable[F, D2[M, K]], b: Variable[F, D2[K, N]]) -> Variable[F, D2[M, N]]:
        self.a, self.b = a, b
        return a @ b

    def backward(
        self, gy: Variable[F, D2[M, N]]
    ) -> tuple[Variable[F, D2[M, K]], Variable[F, D2[K, N]]]:
        return gy @ self.b.T, self.a.T @ gy


class Pick(tg.Function):
    def forward(self, x: Variable[f32, D1[N]], at: Variable[i64, D0], scale: float) -> Variable:
        self.x = x
        return x[at] * scale

    def backward(self, gy: Variable) -> tuple[Variable, None]:
        return tg.zeros_like(self.x), None


class OtherNames(tg.Function):
    def forward(self, x: Variable[f32, D2[B, C]]) -> Variable[f32, D2[C, B]]:
        return x.T

    def backward(self, gy: Variable[f32, D2[M, N]]) -> Variable[f32, D2[N, M]]:
        return gy.T


class ForgetsToTranspose(tg.Function):
    def forward(self, x: Variable[f32, D2[B, C]]) -> Variable[f32, D2[C, B]]:
        return x.T

    def backward(self, gy: Variable[f32, D2[M, N]]) -> Variable[f32, D2[M, N]]:  # shape: B C
        return gy


class SumsItsGradient(Softsign):
    def backward(self, gy: Variable[F, S, Dev]) -> Variable[F, D0, Dev]:  # shape: gradient
        return gy.sum()


class ReturnsASum(Softsign):
    def backward(self, gy: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
        return gy.sum()  # shape: S


class TakesAnotherDtype(Pick):
    def forward(self, x: Variable[f32, D1[N]], at: Variable, scale: float) -> Variable[f32, D0]:
        return x[0]

    def backward(self, gy: Variable[f64, D0]) -> tuple[Variable, None]:  # dtype: f32 f64
        return tg.zeros_like(self.x), None


class TwoOutputs(tg.Function):
    def forward(self, x: Variable[f32, D1[N]]) -> tuple[Variable[f32, D0], Variable[f32, D0]]:
        return x.min(), x.max()

    def backward(self, gy: Variable) -> Variable:  # shape: 2 1
        return gy


class SaysLittle(tg.Function):
    def forward(self, x: Variable[f32, D2[B, 3]]) -> Variable[f32, D1[B]]:
        return x.sum(1)

    def backward(self, gy: Variable[f32, D1[B]]) -> Variable:
        return gy[:, None] * tg.ones((1, 4))  # shape: 3 4
