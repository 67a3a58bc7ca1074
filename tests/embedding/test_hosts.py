"""Programs of other ages, languages and runtimes can include the header and load the library."""

import pytest
from abi.baseline import HERE as ABI
from building import HERE, INCLUDE, LIBRARY, PROJECT, STRICT, run

FIND_MEMWEIR = f"-I{PROJECT / 'examples'}"
CXX_WARNINGS = "-Wold-style-cast -Wzero-as-null-pointer-constant"
LINKED = [LIBRARY, f"-Wl,-rpath,{LIBRARY.parent}"]


@pytest.mark.parametrize(
    "compiler",
    [
        "cc -x c -std=c99 -Wstrict-prototypes",
        "cc -x c -std=c2x",
        "c++ -x c++ -std=c++98",
        f"c++ -x c++ -std=c++11 {CXX_WARNINGS}",
        f"c++ -x c++ -std=c++20 {CXX_WARNINGS}",
        pytest.param("clang -x c -std=c99 -Weverything -Wno-padded", marks=pytest.mark.all),
        pytest.param(
            "clang++ -x c++ -std=c++17 -Weverything -Wno-padded -Wno-c++98-compat-pedantic",
            marks=pytest.mark.all,
        ),
    ],
)
def test_the_header_compiles_alone_and_twice(compiler):
    source = "#include <memweir/memweir.h>\n" * 2
    run(*compiler.split(), *STRICT, "-Wundef", f"-I{INCLUDE}", "-fsyntax-only", "-", stdin=source)


@pytest.mark.parametrize(
    "flags",
    [
        pytest.param([f"-I{ABI / 'frozen'}"], id="the frozen header"),
        pytest.param([f"-I{INCLUDE}", "-DNEWER_BYTES=64"], id="a newer caller's longer structs"),
        pytest.param([f"-I{INCLUDE}", "-fshort-enums"], id="short enums"),
    ],
)
def test_the_frozen_client_runs(tmp_path, flags):
    client = tmp_path / "client"
    run(
        "cc",
        "-std=c99",
        *STRICT,
        *flags,
        FIND_MEMWEIR,
        HERE / "frozen_client.c",
        "-o",
        client,
        "-ldl",
    )
    assert run(client, LIBRARY).endswith("structs, with their guards intact\n")


@pytest.mark.all
@pytest.mark.parametrize(
    "flags",
    [
        pytest.param([], id="dlopen"),
        pytest.param(["-Wl,--no-as-needed", *LINKED], id="linked"),
        pytest.param(["-static-libstdc++", "-DNEW_IS_PRIVATE"], id="libc++ inside the host"),
        pytest.param(["-static-libstdc++", "-rdynamic"], id="libc++ exported by the host"),
    ],
)
def test_a_host_on_another_cxx_runtime_keeps_its_exceptions_and_gets_our_errors(tmp_path, flags):
    host = tmp_path / "host"
    compiler = ["clang++", "-std=c++20", "-stdlib=libc++", "-pthread", f"-I{INCLUDE}", FIND_MEMWEIR]
    run(*compiler, HERE / "libcxx_host.cc", *flags, "-o", host, "-ldl")
    assert "libstdc++" not in run("readelf", "--dynamic", host)
    assert run(host, LIBRARY) == "Every error arrived\n"
