"""`gpumosaic doctor`: which back end will run, and what stands in the way."""

import platform

import click

from gpumosaic.errors import DeviceError
from gpumosaic.machine import devices, installation


def _line(label: str, text: str) -> None:
    click.echo(f"{label:<11}{text}")


def _listed(packages: dict[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in sorted(packages.items())) or "none installed"


def _back_end(device: str) -> tuple[str | None, str | None]:
    """The device that will run, or else the fault."""
    try:
        if device != "cpu":
            gpus, cuda = devices.driver()
            _line("GPUs", f"{gpus} visible, with a driver for CUDA {cuda}" if gpus else "no NVIDIA GPU is visible")
        return devices.resolve_device(device), None
    except DeviceError as error:
        return None, str(error)


@click.command()
@click.option("--device", default="auto", show_default=True, help="auto, cpu, cuda or cuda:N.")
@click.pass_context
def doctor(context: click.Context, device: str) -> None:
    """Say which back end will run and why; on a GPU, test it against the CPU. Exits with 1 if something is broken."""
    devices.parse_device(device)
    _line(
        "gpumosaic", f"{_listed(installation.installed('gpumosaic|numpy|numba'))} on Python {platform.python_version()}"
    )
    _line("OpenCV", _listed(installation.opencv_packages()))
    if installation.opencv_packages().keys() - {"opencv-python"}:
        _line("Updating", f"`{installation.headless_line()}` keeps this OpenCV.")
    _line("CUDA", _listed(gpu_packages := installation.gpu_packages()))
    chosen, device_fault = _back_end(device)
    faults = [fault for fault in (installation.opencv_fault(), device_fault) if fault]
    if chosen == "cpu":
        _line("Back end", f"cpu (OpenCV), {'as asked' if device == 'cpu' else 'since there is no GPU to use'}")
        # A login node or an image build has no GPU, yet is where the packages get installed.
        if not gpu_packages:
            _line("For a GPU", f"run {installation.install_line(installation.NEWEST_CUDA)}.")
        elif fault := installation.gpu_fault(installation.NEWEST_CUDA):
            _line("On a GPU", f"{fault}.")
    elif chosen:
        _line("Back end", f"{chosen} ({'DALI' if installation.has_dali() else 'OpenCV'} and CUDA kernels)")
        if not installation.has_dali():
            _line("Note", installation.WITHOUT_DALI)
    if (
        chosen
        and device != "cpu"
        and (note := installation.torch_mismatch(devices.driver()[1] or installation.NEWEST_CUDA))
    ):
        _line("Note", note)
    if chosen and chosen != "cpu" and not faults:
        from gpumosaic.cli.self_test import self_test

        for name, finding, passed in self_test(chosen):
            _line("Self-test", f"{name}: {finding}")
            faults += [] if passed else [f"The GPU's batches are not the CPU's ({name}): please report this output."]
    for fault in faults:
        _line("Problem", fault)
    context.exit(bool(faults))
