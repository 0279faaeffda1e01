"""The choice of a device, plans and profiles for CUDA and Vulkan, and the check for GPU hosts."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from harness import BINARY, MIXTRAL, PATIENCE, ROOT, environment, error_of, output_of, run, serving

BENCH = ("bench", "-m", MIXTRAL, "-p", 0, "-n", 4, "-r", 1, "-t", 1, "-o", "json")
NO_VULKAN = {"VK_DRIVER_FILES": "/nonexistent", "VK_ICD_FILENAMES": "/nonexistent"}  # Older loaders read the second.
NO_GPU = environment(CUDA_VISIBLE_DEVICES="", **NO_VULKAN)


@pytest.fixture(scope="module")
def built():
    """The GPU backends of this build."""
    return re.findall("cuda|vulkan", error_of(*BENCH, "--device", "abacus").split("this build has")[1])


@pytest.fixture(scope="module")
def only_lavapipe(built):
    """The variables of a machine that has no GPU, but Mesa's software driver."""
    manifests = sorted(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"))
    if "vulkan" not in built or not manifests:
        pytest.skip("this needs the Vulkan backend and lavapipe")
    return dict.fromkeys(NO_VULKAN, ":".join(map(str, manifests))) | {"CUDA_VISIBLE_DEVICES": ""}


def backend_of(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)[0]["backends"]


def run_by_default(env):
    return subprocess.run([BINARY, *map(str, BENCH)], capture_output=True, text=True, timeout=PATIENCE, env=env)


def test_without_a_gpu_the_default_is_the_cpu_and_a_gpu_build_says_why(built):
    result = run_by_default(NO_GPU)
    assert backend_of(result).startswith("cpu")
    assert re.fullmatch(r"conclave: running on the CPU: [^\n]+\n" if built else "", result.stderr)


def test_a_software_device_is_taken_only_if_named(only_lavapipe):
    result = run_by_default(environment(**only_lavapipe))
    assert backend_of(result).startswith("cpu")
    assert re.fullmatch(r"conclave: running on the CPU: [^\n]*Vulkan0 is software[^\n]+\n", result.stderr)
    assert backend_of(run(*BENCH, "-dev", "vulkan", env=environment(**only_lavapipe))).startswith("vulkan (llvmpipe")


def test_devices_are_listed_by_their_names(only_lavapipe):
    listing = output_of("devices", env=environment(**only_lavapipe))
    assert re.search(
        r"\nVulkan0 +llvmpipe.*: software, [\d.]+ GiB, driver .+, subgroups of \d+, .+ matrices\n", listing
    )
    assert re.search(r"\ncpu +cpu.* GiB available\nauto +takes cpu\n$", listing)


@pytest.mark.parametrize(
    "words", ["devices", "serve --list-devices", "bench --list-devices", "perplexity --list-devices"]
)
def test_the_list_says_why_there_is_no_gpu(words):
    listing = output_of(*words.split(), env=NO_GPU)
    assert re.fullmatch(
        r"--device.*\n- +no CUDA device: .+\n- +no Vulkan device: .+\ncpu .+\nauto +takes cpu\n", listing
    )


@pytest.mark.parametrize("flags", [["-dev", "auto", "-ngl", 0], ["-ngl", 0, "-dev", "auto"], ["-dev", "none"]])
def test_the_cpu_is_taken_without_a_word_where_it_is_asked_for(flags):
    result = run(*BENCH, *flags)
    assert (backend_of(result)[:3], result.stderr) == ("cpu", "")


@pytest.mark.parametrize(
    ("name", "kind"), [("cuda", "CUDA"), ("CUDA0", "CUDA"), ("vulkan", "Vulkan"), ("Vulkan1", "Vulkan")]
)
def test_asking_for_a_missing_gpu_is_an_error(name, kind):
    assert f"cannot use {kind}: " in error_of(*BENCH, "--device", name, env=NO_GPU)


def test_a_machine_without_vulkans_loader_is_told_so(built, tmp_path):
    if "vulkan" not in built:
        pytest.skip("this build has no vulkan backend")
    for name in ("libvulkan.so", "libvulkan.so.1"):
        (tmp_path / name).touch()  # It is found before the real one, and does not load.
    env = environment(CUDA_VISIBLE_DEVICES="", LD_LIBRARY_PATH=str(tmp_path))
    assert backend_of(run_by_default(env)).startswith("cpu")
    assert "libvulkan.so.1" in error_of(*BENCH, "--device", "vulkan", env=env)


def test_asking_for_a_vulkan_device_beyond_the_last_is_an_error(vulkan):
    assert "99" in error_of(*BENCH, "--device", "Vulkan99")


@pytest.mark.parametrize("device", ["cuda", "vulkan"])
def test_a_plan_counts_launches_and_needs_no_gpu(built, device):
    if device not in built:
        pytest.skip(f"this build has no {device} backend")
    text = output_of("inspect", "--plan", "--synthetic", "gpt-oss-20b", "--device", device, env=NO_GPU)
    launches = [int(count) for count in re.findall(rf"{device}, (\d+) launch", text)]
    assert f"All {len(launches)} ops run on {device}, and none is left on the CPU" in text
    assert f"one token takes {sum(launches)} launches" in text
    assert re.search(r"blk\.0 to blk\.\d+ +\d+ launches each", text)


@pytest.mark.parametrize("device", ["CUDA0", "Vulkan0"])
def test_a_profile_on_a_gpu_adds_up(device):
    result = run(*BENCH, "--device", device.upper(), "--profile")
    if "cannot use " in result.stderr:
        pytest.skip(result.stderr)
    assert backend_of(result).startswith(f"{device[:-1].lower()} (")
    [record] = json.loads(result.stdout)
    assert (record["devices"], record["n_gpu_layers"], record["gpu_info"]) == (device, -1, record["backends"])
    profile = record["profile"]
    assert profile["steps"] == 5
    assert all(kernel["launches"] >= 1 for kernel in profile["kernels"])
    assert sum(kernel["weight_bytes"] for kernel in profile["kernels"]) > 0
    assert (profile["bandwidth_share"] is None) == (device == "Vulkan0")


def test_vulkan_serves_chats_and_scores_as_the_cpu_does(vulkan, server):
    with serving("-m", MIXTRAL, "--device", "vulkan") as on_vulkan:
        assert re.search(r"on vulkan \(.+\), context \d+\n", on_vulkan.log)
        assert on_vulkan.tokens() == server.tokens()
    chat = ("chat", "-m", MIXTRAL, "-t", 1, "--temp", 0, "-n", 6)
    assert output_of(*chat, "--device", "vulkan", stdin=b"Hello") == output_of(*chat, stdin=b"Hello")
    score = ("perplexity", "-m", MIXTRAL, "-f", ROOT / "LICENSE", "-c", 64, "--chunks", 2, "-o", "json")
    found, expected = (json.loads(output_of(*score, "--device", device)) for device in ("vulkan", "cpu"))
    assert found["perplexity"] == pytest.approx(expected["perplexity"], rel=0.01)


def test_pipelines_are_kept_and_a_bad_cache_stops_nothing(vulkan, tmp_path):
    def start(**variables):
        env = environment(HOME=str(tmp_path))
        env["MESA_SHADER_CACHE_DIR"] = env.pop("XDG_CACHE_HOME")  # The driver's own cache may stay warm.
        assert backend_of(run(*BENCH, "--device", "vulkan", env=env | variables)).startswith("vulkan")

    start()
    [file] = (tmp_path / ".cache" / "conclave").iterdir()
    whole = file.read_bytes()
    for damaged in (whole[: len(whole) // 2], bytes(byte ^ 0x55 for byte in whole)):
        file.write_bytes(damaged)
        start(XDG_CACHE_HOME=str(tmp_path / ".cache"))
        assert file.read_bytes() != damaged
    start(XDG_CACHE_HOME=str(file))  # Not even root can make a folder in a file.


@pytest.fixture(scope="module")
def gpu_check(tmp_path_factory):
    if "libasan" in (libraries := subprocess.check_output(["ldd", BINARY], text=True)) or "libtsan" in libraries:
        pytest.skip("a build with sanitizers is too large for a bundle")
    folder = tmp_path_factory.mktemp("gpu-check")
    subprocess.run([ROOT / "scripts" / "gpu-bundle", folder / "bundle.tar.gz", Path(BINARY).parent], check=True)
    subprocess.run(["tar", "-xf", "bundle.tar.gz"], cwd=folder, check=True)

    def check(*arguments, variables=NO_VULKAN):
        clean = {"PATH": "/usr/bin:/bin", "CUDA_VISIBLE_DEVICES": ""} | variables
        command = [folder / "bundle" / "gpu-check", *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, env=clean)

    return check


def test_gpu_check_runs_from_its_bundle_and_goes_on_after_a_failure(gpu_check, tmp_path):
    on_cpu = ("--logs", tmp_path, "--device", "cpu")
    result = gpu_check(*on_cpu, "qwen3-30b-a3b:fused", "serve", "--", "--layers", "1", "-p", "2", "-n", "0")
    assert result.returncode == 0, result.stdout
    assert re.search(r"qwen3-30b-a3b:fused .* passed: pp2 \d+\n", result.stdout)

    result = gpu_check(*on_cpu, "gpt-oss-20b", "serve", "--", "--layers", "0")
    assert (result.returncode, result.stdout.splitlines()[-1]) == (1, "gpu-check: 1 passed, 2 failed, 0 skipped")
    assert "--layers" in (tmp_path / "bench.log").read_text()

    result = gpu_check("--logs", tmp_path)
    assert (result.returncode, result.stdout.count("skipped: cannot use CUDA")) == (1, 14)


def test_gpu_check_takes_lavapipe_only_for_a_rehearsal(gpu_check, only_lavapipe, tmp_path):
    result = gpu_check("--logs", tmp_path, variables=only_lavapipe)
    assert (result.returncode, result.stdout.count("skipped: there is no real Vulkan GPU")) == (1, 12)

    stages = ("--stage-seconds", "100", "--filter", "*.DenseGatedBlock/*", "tests", "serve")
    result = gpu_check("--logs", tmp_path, "--device", "vulkan", *stages, variables=only_lavapipe)
    assert result.stdout.splitlines()[-1] == "gpu-check: 2 passed, 0 failed, 0 skipped", result.stdout
