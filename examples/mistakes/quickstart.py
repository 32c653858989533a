"""A model with a fault, for mypy to find. It has no annotations. ../quickstart.py mends it."""

import typedgrad as tg
from typedgrad import f32, nn, optim


class Net(nn.Module):
    def __init__(self, channels, side=28):
        super().__init__()
        self.conv = nn.Conv2d(1, channels, 3)
        self.fc = nn.Linear(channels * (side // 2) ** 2, 10)

    def forward(self, x):
        return self.fc(tg.max_pool2d(tg.relu(self.conv(x)), 2).flatten(1))


model = Net(32)
optimizer = optim.Adam(model.parameters(), lr=1e-3)
images, labels = tg.data.fashion_sample().train
for x, y in tg.data.batches(images.astype(f32) / 255, labels, batch_size=64, shuffle=True):
    loss = tg.cross_entropy(model(x), y)
    model.zero_grad()
    loss.backward()
    optimizer.step()
