"""Trains a small convnet on the Fashion-MNIST sample that the package ships."""

from tqdm import trange

import typedgrad as tg
from typedgrad import CPU, D2, D4, Variable, f32, nn, optim


class Net(nn.Module):
    def __init__(self, device: tg.Device) -> None:
        super().__init__()
        self.conv = nn.Conv2d(1, 32, 3, device=device)
        self.fc = nn.Linear(32 * 13 * 13, 10, device=device)

    def forward(self, x: Variable[f32, D4]) -> Variable[f32, D2]:
        h = tg.max_pool2d(tg.relu(self.conv(x)), 2)
        return self.fc(h.flatten(1))


tg.seed(0)
device = CPU()
model = Net(device)
optimizer = optim.Adam(model.parameters(), lr=1e-3)
sample = tg.data.fashion_sample()
images, labels = sample.train
for _ in trange(15, unit="epoch"):
    for x, y in tg.data.batches(images.astype(f32) / 255, labels, batch_size=64, shuffle=True):
        loss = tg.cross_entropy(model(x.to(device)), y.to(device))
        model.zero_grad()
        loss.backward()
        optimizer.step()

images, labels = sample.test
with tg.no_grad():
    accuracy = tg.accuracy(model(images.to(device).astype(f32) / 255), labels.to(device))
print(f"test accuracy {accuracy.item():.1%}")
