import pytest
from support.projects import Project

from kernelwatch.environments import package_index
from kernelwatch.errors import UserError
from kernelwatch.project import dependencies

BOTH = ["einops>=0.6", "tqdm"]
POETRY = """
[tool.poetry.dependencies]
python = "^3.10"
einops = "^0.6.1"
rich = "^13.2"
six = "~1.16.0"
tqdm = "*"
attrs = { version = "23.1", extras = ["cov"] }
docs = { version = "1", optional = true }
clip = { git = "https://host/CLIP.git", tag = "v1" }
"""


def unreachable(address):
    raise UserError(f"Could not fetch {address}.")


@pytest.fixture
def found(tmp_path):
    def in_files(files, name_at=unreachable):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        return dependencies.repository_dependencies(tmp_path, name_at)

    return in_files


@pytest.mark.parametrize(
    "files",
    [
        {
            "requirements.txt": "-r in/a.txt\n-e .[dev]",
            "in/a.txt": "einops>=0.6\n-rb\ntqdm",
            "in/b": "TQDM",
        },
        {"requirements.txt": "einops>=0.6 \\\n  --hash=a:1 \\\n  --hash=a:2\n  # via x\ntqdm"},
        {"setup.py": "setup(name='a', install_requires=['torch', 'einops>=0.6', 'tqdm'])"},
        {"setup.py": "NEEDS: list = ['einops>=0.6', 'tqdm']\nsetup(install_requires=NEEDS)"},
        {
            "setup.py": "setup(install_requires=['einops', 'tqdm'])",
            "requirements.txt": "einops>=0.6",
        },
        {"setup.cfg": "[options]\ninstall_requires =\n  einops>=0.6  # heads\n  tqdm\n"},
        {"setup.cfg": "[options]\ninstall_requires = einops>=0.6; tqdm"},
        {"setup.cfg": "[options]\ninstall_requires = file: a, b", "a": "einops>=0.6", "b": "tqdm"},
        {
            "pyproject.toml": '[tool.setuptools.dynamic]\ndependencies = { file = ["base.in"] }',
            "base.in": "einops>=0.6\ntqdm",
        },
    ],
)
def test_each_way_to_declare_them(found, files):
    assert found(files) == dependencies.Dependencies(BOTH, [])


def test_the_cuda_libraries_of_a_frozen_environment_are_left_to_torch(found):
    own = ["einops==0.8.0", "nvidia-dali-cuda120==1.44.0", "nvidia-ml-py==12.560.30"]
    installed_by_torch = [
        "nvidia-cublas-cu12==12.4.5.8",
        "nvidia_cudnn_cu12==9.1.0.70",
        "nvidia-cuda-runtime==13.0.96",
        "nvidia-nvjitlink==13.0.88",
        "cuda-bindings==13.0.3",
        "triton==3.1.0",
    ]
    frozen = "\n".join(["torch==2.5.1", *installed_by_torch, *own])
    assert found({"requirements.txt": frozen}) == dependencies.Dependencies(own, [])


def test_poetrys_ranges(found):
    assert found({"pyproject.toml": POETRY}).requirements == [
        "einops<0.7,>=0.6.1",
        "rich<14,>=13.2",
        "six<1.17,>=1.16.0",
        "tqdm",
        "attrs[cov]==23.1",
        "clip @ git+https://host/CLIP.git@v1",
    ]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("clip @ git+https://host/a.git@v1", "clip @ git+https://host/a.git@v1"),
        ("-e git+ssh://git@host/a.git@v1#egg=clip", "clip @ git+ssh://git@host/a.git@v1"),
        ("git+https://host/a#egg=clip&subdirectory=b", "clip @ git+https://host/a#subdirectory=b"),
    ],
)
def test_an_address_that_names_its_package(found, line, expected):
    assert found({"requirements.txt": line}).requirements == [expected]


def test_a_repository_is_asked_for_its_packages_name(found, tmp_path, cache):
    (tmp_path / "pytorch_layers").mkdir()
    other = Project(tmp_path / "pytorch_layers")
    (other.path / "pyproject.toml").write_text('[project]\nname = "layers"\nversion = "1"')
    other.git("init", "-q")
    other.commit()
    address = f"git+{other.path.as_uri()}"
    needed = found({"requirements.txt": address}, package_index.name_at)
    assert needed.requirements == [f"layers @ {address}"]


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("requirements.txt", "git+https://host/a.git", "NAME @ ADDRESS"),
        ("requirements.txt", "a @ https://me:hunter2@host/a.zip", "holds a secret"),
        ("requirements.txt", "--extra-index-url https://host/simple", "`indexes`"),
        ("requirements.txt", "a-1-py3-none-any.whl", "a file on this machine"),
        ("requirements.txt", "a @ file:///conda/build/a", "not on this machine"),
        ("setup.py", "setup(install_requires=read('needs'))", "computes"),
        ("setup.py", "A = ['a']\nA.append('b')\nsetup(install_requires=A)", "computes"),
        ("pyproject.toml", '[tool.poetry.dependencies]\na = { path = "../a" }', "a in pyproject"),
        ("environment.yml", "dependencies: [einops]", "environment.yml was not read"),
    ],
)
def test_what_is_left_out_is_told(found, name, text, words):
    needed = found({name: text})
    (gap,) = needed.gaps
    assert not needed.requirements and words in gap and "hunter2" not in gap


@pytest.mark.parametrize(
    ("text", "words"), [("-r gone.txt", "no such file"), ("-r requirements.txt", "in turn")]
)
def test_a_broken_include_is_named(found, text, words):
    with pytest.raises(UserError, match=f"requirements.txt includes .*{words}"):
        found({"requirements.txt": text})
