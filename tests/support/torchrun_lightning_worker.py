"""A Lightning module that writes down its batches. As a script, DATA FOLDER: two processes that Lightning starts."""

import json
import sys
from pathlib import Path

import lightning
import torch
from torchrun_worker import EPOCHS, digests, global_digests, make_loader


class Recorder(lightning.LightningModule):
    def __init__(self, digests_of=digests):
        super().__init__()
        self.layer = torch.nn.Conv2d(3, 1, 1)
        self.digests_of, self.seen, self.validated = digests_of, [], []

    def training_step(self, batch, batch_idx):
        assert isinstance(batch.boxes, torch.Tensor)
        self.seen.append(self.digests_of(batch))
        self.output = self.layer(batch.to(self.dtype).images)
        return self.output.mean()

    def validation_step(self, batch, batch_idx):
        self.validated += batch.indices.tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def make_trainer(folder, **options):
    quiet = dict.fromkeys(["logger", "enable_progress_bar", "enable_model_summary"], False)
    return lightning.Trainer(default_root_dir=folder, accelerator="cpu", **quiet | {"max_epochs": EPOCHS} | options)


if __name__ == "__main__":
    data, folder = sys.argv[1:]
    loader, model = make_loader(data, processes=2), Recorder(global_digests)  # before there is a second process
    trainer = make_trainer(folder, devices=2, strategy="ddp")
    trainer.fit(model, loader)
    if trainer.is_global_zero:
        Path(folder, "seen.json").write_text(json.dumps(model.seen))
