"""The pip requirements of a registered model, excluding `mlflow`, which MLflow appends when it logs the model."""

import ast
import sys
from importlib.metadata import packages_distributions, version

from sweep.store.sweep import Sweep
from vae.support.user_code import find_local_source_files, parse_source_file

# The requirement for each module, besides torch, that `vae` imports to load a model and serve a request.
_VAE_REQUIREMENTS = {
    "filelock": "filelock",
    "numpy": "numpy>=2",
    "pandas": "pandas",
    "PIL": "pillow",
    "platformdirs": "platformdirs",
    "psutil": "psutil",
    "pyarrow": "pyarrow",
    "pydantic": "pydantic>=2.11",
    "rich": "rich",
    "safetensors": "safetensors",
    "scipy": "scipy",
}


def list_requirements(sweep: Sweep) -> list[str]:
    """Return the requirements of `vae`, and the installed distributions that the sweep's custom networks import."""
    torch_requirement = f"torch=={_strip_local_version(sweep.metadata.versions['torch'])}"
    modules = {module for network in sweep.spec.custom_networks for module in _list_non_local_imports(network, sweep)}
    modules -= {"torch", "vae", "sweep", "mlflow", *_VAE_REQUIREMENTS, *sys.stdlib_module_names}
    distributions = packages_distributions() if modules else {}  # slow: it reads the metadata of every distribution
    names = sorted({name for module in modules for name in distributions.get(module, [])})
    custom_requirements = [f"{name}=={_strip_local_version(version(name))}" for name in names]
    return [torch_requirement, *_VAE_REQUIREMENTS.values(), *custom_requirements]


def _list_non_local_imports(reference: str, sweep: Sweep) -> set[str]:
    """Return the top-level modules that the function `reference` imports, except those that the sweep has copied."""
    source_paths, modules = find_local_source_files(reference, sweep.code_directory), [reference.partition(":")[0]]
    for node in (node for path in source_paths for node in ast.walk(parse_source_file(path))):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            modules.append(node.module)
    copied_modules = {path.relative_to(sweep.code_directory).parts[0].removesuffix(".py") for path in source_paths}
    return {module.partition(".")[0] for module in modules} - copied_modules


def _strip_local_version(full_version: str) -> str:
    """Remove a local version label such as `+cpu`, because PyPI has no such builds."""
    return full_version.partition("+")[0]
