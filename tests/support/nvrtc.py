"""Compiling a kernel as CuPy would, with no GPU."""

CUPY_OPTIONS = ["--std=c++17", "-ftz=true", "--device-as-default-execution-space"]


def compiled(source: str, architecture: str) -> tuple[str, str]:
    """The compiler's and assembler's report, and the PTX. `architecture` is a number such as "90"."""
    from cuda.pathfinder import find_nvidia_header_directory
    from cupy.cuda import nvrtc

    program = nvrtc.createProgram(source, "kernel.cu", [], [])
    try:
        headers = f"-I{find_nvidia_header_directory('cudart')}"
        nvrtc.compileProgram(program, [*CUPY_OPTIONS, headers, f"-arch=sm_{architecture}", "--ptxas-options=-v"])
        return nvrtc.getProgramLog(program), nvrtc.getPTX(program).decode()
    except nvrtc.NVRTCError as error:
        error.add_note(nvrtc.getProgramLog(program))
        raise
    finally:
        nvrtc.destroyProgram(program)
