from typing import Generic

import typedgrad as tg
from typedgrad import D2, D4, OpenCL, Variable, f32, nn, optim
from typedgrad.dims import B, Dev


class Net(nn.Module, Generic[Dev]):
    def __init__(self, device: Dev) -> None:
        super().__init__()
        self.conv = nn.Conv2d(1, 32, 3, device=device)
        self.fc = nn.Linear(32 * 14 * 14, 10, device=device)

    def forward(self, x: Variable[f32, D4[B, 1, 28, 28], Dev]) -> Variable[f32, D2[B, 10], Dev]:
        h = tg.max_pool2d(tg.relu(self.conv(x)), 2)
        return self.fc(h.flatten(1))  # shape: 6272 5408


model = Net(OpenCL())
optimizer = optim.Adam(model.parameters(), lr=1e-3)
images, labels = tg.data.fashion_sample().train
for x, y in tg.data.batches(images.astype(f32) / 255, labels, batch_size=64, shuffle=True):
    loss = tg.cross_entropy(model(x), y)  # device: OpenCL CPU
    model.zero_grad()
    loss.backward()
    optimizer.step()
