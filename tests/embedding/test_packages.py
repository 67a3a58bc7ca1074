"""Each way to get Memweir runs an example, from outside the checkout."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from building import INCLUDE, PROJECT, attempt, build_project, run
from using import (
    UNOPTIMISED,
    VERSION,
    library_dir_in,
    run_examples,
    use_with_find_package,
    use_with_pip,
)


def test_only_the_library_its_header_and_its_package_files_are_installed(prefix):
    names = {path.name for path in prefix.rglob("*") if not path.is_dir()}
    assert {name for name in names if not name.startswith("memweirConfig")} == {
        "libmemweir.so",
        "libmemweir.so.1",
        "memweir.h",
        "memweir.pc",
    }


def test_find_package(examples, prefix, tmp_path):
    use_with_find_package(examples, prefix, tmp_path)


@pytest.mark.parametrize(("wanted", "found"), [(f"{VERSION} EXACT", True), ("999", False)])
def test_find_package_checks_the_version(prefix, tmp_path, wanted, found):
    (tmp_path / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.22)\nproject(user NONE)\n"
        f"find_package(memweir {wanted} REQUIRED)\n"
    )
    package = f"-Dmemweir_DIR={library_dir_in(prefix) / 'cmake/memweir'}"
    result = attempt("cmake", "-S", tmp_path, "-B", tmp_path / "tree", "-G", "Ninja", package)
    assert (result.returncode == 0, f"version: {VERSION}" in result.stderr) == (found, not found)


def test_pkg_config(examples, prefix, tmp_path):
    library_dir = library_dir_in(prefix)
    path = library_dir / "pkgconfig"
    assert run("pkg-config", "--modversion", "memweir", PKG_CONFIG_PATH=path).strip() == VERSION
    flags = shlex.split(run("pkg-config", "--cflags", "memweir", PKG_CONFIG_PATH=path))
    libraries = shlex.split(run("pkg-config", "--libs", "memweir", PKG_CONFIG_PATH=path))
    run("cc", *flags, examples / "custom_backend.c", *libraries, "-o", tmp_path / "linked")
    run("cc", *flags, examples / "load_with_dlopen.c", "-ldl", "-o", tmp_path / "loading")
    run_examples(
        tmp_path / "linked", tmp_path / "loading", library_dir, LD_LIBRARY_PATH=library_dir
    )


def test_a_parent_project_gets_none_of_our_flags_options_tests_or_files(examples, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.22)
        project(parent LANGUAGES C CXX)
        enable_testing()
        add_subdirectory("{PROJECT}" memweir)
        add_executable(parent "{examples}/custom_backend.c" own.cc)
        target_link_libraries(parent PRIVATE memweir::memweir)
    """)
    (tmp_path / "own.cc").touch()
    tree = tmp_path / "tree"
    export = "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON"
    run("cmake", "-S", tmp_path, "-B", tree, "-G", "Ninja", export, CFLAGS="", CXXFLAGS="")

    commands = json.loads((tree / "compile_commands.json").read_text())
    own = [shlex.split(entry["command"]) for entry in commands if "parent.dir" in entry["command"]]
    flags = [[word for word in words if word.startswith("-")] for words in own]
    assert flags == [[f"-I{INCLUDE}", "-o", "-c"]] * 2
    cache = (tree / "CMakeCache.txt").read_text()
    assert "\nCMAKE_BUILD_TYPE:STRING=\n" in cache
    assert not re.findall(r"\n(MEMWEIR_\w+:(?:BOOL|STRING)|CMAKE_INSTALL_LIBDIR)", cache)
    assert "Total Tests: 0" in run("ctest", "--test-dir", tree, "--show-only")
    run("cmake", "--install", tree, "--prefix", tmp_path / "prefix")
    assert not (tmp_path / "prefix").exists()


@pytest.fixture
def source(tmp_path):
    """A copy of the project, with nothing that was built."""

    def left_out(folder, names):
        return {"build", "dist", ".git", ".venv"} & set(names) if Path(folder) == PROJECT else ()

    return shutil.copytree(PROJECT, tmp_path / "memweir", ignore=left_out)


@pytest.mark.all
def test_add_subdirectory_in_a_project_without_exceptions(examples, source, tmp_path):
    tree = tmp_path / "tree"
    flags = "-DCMAKE_CXX_FLAGS=-fno-exceptions -fno-rtti"
    build_project(examples / "linking", tree, f"-DMEMWEIR_SOURCE={source}", flags)
    run_examples(tree / "linked", tree / "loading", library_dir_in(tree))


@pytest.mark.all
def test_the_library_builds_with_a_compiler_alone(examples, source, tmp_path):
    """It finds no Python, Java, network, or headers of Vulkan or CUDA."""
    tools = tmp_path / "tools"
    tools.mkdir()
    for name in ["cmake", "ninja", "cc", "c++", "as", "ld", "ar", "ranlib", "uname", "ccache"]:
        if path := shutil.which(name):
            (tools / name).symlink_to(path)
    offline = ["unshare", "--map-root-user", "--net"]
    if attempt(*offline, "true").returncode != 0:
        offline = []
    cmake = [*offline, "env", f"PATH={tools}", "cmake"]
    tree = source / "build/package"
    nothing_found = [f"-DCMAKE_FIND_ROOT_PATH={tools}", "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"]
    options = [UNOPTIMISED, "-DCMAKE_FIND_USE_CMAKE_SYSTEM_PATH=OFF", *nothing_found]
    run(*cmake, "-S", source, "-B", tree, "-G", "Ninja", *options)
    assert "MEMWEIR_WHEEL_PYTHON-NOTFOUND" in (tree / "CMakeCache.txt").read_text()
    run(*cmake, "--build", tree)
    run(*cmake, "--install", tree, "--prefix", tmp_path / "prefix")
    shutil.rmtree(source)
    use_with_find_package(examples, tmp_path / "prefix", tmp_path / "user")
    if not offline:
        pytest.skip("it worked, but with a network: this system allows no namespace without one")


@pytest.fixture
def cheap_wheels(monkeypatch):
    monkeypatch.setenv("CMAKE_ARGS", UNOPTIMISED)
    monkeypatch.setenv("SKBUILD_BUILD_DIR", "build/package")


@pytest.mark.all
@pytest.mark.usefixtures("cheap_wheels")
def test_a_wheel_built_from_the_sdist(examples, source, tmp_path):
    run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", source, cwd=tmp_path)
    shutil.rmtree(source)
    assert (tmp_path / f"dist/memweir-{VERSION}.tar.gz").is_file()
    (wheel,) = tmp_path.glob(f"dist/memweir-{VERSION}-*.whl")
    use_with_pip(examples, wheel, tmp_path / "environment")


@pytest.mark.all
@pytest.mark.usefixtures("cheap_wheels")
def test_pip_install_from_a_git_url(examples, source, tmp_path):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in ["init", "add --all", "commit --no-gpg-sign --no-verify --message=Copy"]:
        run(*git, *step.split())
    use_with_pip(examples, f"git+{source.as_uri()}", tmp_path / "environment")
