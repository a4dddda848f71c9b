"""Parse the CSV output of CmdStan and RStan."""

import math
import re
from pathlib import Path

from pymc_compat.errors import InputError
from pymc_compat.io.chains import split_chains
from pymc_compat.io.sampler_output import SamplerOutput
from pymc_compat.io.tables import Table, read_table

_SETTING = re.compile(r"(\w+)\s*=\s*(\S.*?)(?:\s+\(Default\))?[\s,;]*$")
# RStan states its method in the first comment, and CmdStan as a setting.
_METHOD_BY_RSTAN_TITLE = {
    "Point Estimate": "optimize",
    "test_grad": "diagnose",
    "Variational": "variational",
}
_TRUE_VALUES = ("1", "true")


def parse_stan_csv(table: Table, path: Path) -> SamplerOutput | None:
    """Return the draws after warm-up, or None if Stan did not write the table at `path`."""
    if "stan_version" not in table.preamble and "by Stan" not in table.preamble:
        return None
    settings = _parse_settings(table)
    method = settings["method"]
    _reject_non_posterior_output(table, settings)
    if method != "generate_quantities":
        skipped_count, expected_count = _count_rows(table, settings)
    elif fitted_path := _find_fitted_parameters(path, settings):
        fitted = read_table(fitted_path)
        skipped_count, expected_count = _count_rows(fitted, _parse_settings(fitted))
        if len(table.frame) == expected_count:  # Some versions of CmdStan skip the warm-up.
            skipped_count = 0
    else:
        table.reject_truncated_line()
        return SamplerOutput("unknown_warmup", *split_chains(table.frame, (), ()))
    frame = table.frame.iloc[skipped_count:]
    if len(frame) < expected_count:
        raise InputError(
            f"it is truncated: {len(frame)} of {expected_count} draws are present; "
            "let the sampler finish, or copy the file again"
        )
    table.reject_truncated_line()
    # A file is one chain, and a column named chain or iteration is a variable of the model.
    chains, notes = split_chains(frame, chain_names=(), draw_names=())
    if skipped_count and method != "variational":
        notes.append(f"Dropped {skipped_count:,} saved warm-up draws from each chain.")
    return SamplerOutput("stationary", chains, notes)


def _parse_settings(table: Table) -> dict[str, str]:
    # In reverse, so that the first occurrence of a setting takes precedence.
    matches = (_SETTING.match(line.text) for line in reversed(table.comments))
    settings = {match[1]: match[2] for match in matches if match}
    methods = (name for title, name in _METHOD_BY_RSTAN_TITLE.items() if title in table.preamble)
    return {"method": next(methods, "sample")} | settings


def _reject_non_posterior_output(table: Table, settings: dict[str, str]) -> None:
    if (method := settings["method"]) in {"optimize", "diagnose", "log_prob"}:
        raise InputError(f"it holds the output of Stan's {method} method, not draws; run sample")
    # A diagnostic file has the unconstrained parameters, then their momenta and their gradients.
    names = [name for name in table.frame.columns if not name.endswith("__")]
    parameters = names[: len(names) // 3]
    copies = [prefix + name for prefix in ("", "p_", "g_") for name in parameters]
    if (names and names == copies) or names == ["iter", "time_in_seconds", "ELBO"]:
        raise InputError("it is Stan's diagnostic file, not its draws; give the run's output file")
    # The combined output reports the time of "(Pathfinders)".
    is_single_path = any("(Pathfinder)" in line.text for line in table.comments)
    if is_single_path and settings.get("num_paths", "1") != "1":
        raise InputError(
            "it is one path of Pathfinder, before resampling; give the run's output file, "
            "whose name lacks _path_"
        )


def _find_fitted_parameters(path: Path, settings: dict[str, str]) -> Path | None:
    """Return the draws that generated quantities were computed from, if that file is present."""
    fitted_path = Path(settings.get("fitted_params", "").split(",")[0])
    candidates = [path.parent / fitted_path.name, path.parent / fitted_path, fitted_path]
    return next(filter(Path.is_file, candidates), None)


def _count_rows(table: Table, settings: dict[str, str]) -> tuple[int, int]:
    """Return the number of rows before the draws, and the minimum number of draws."""
    try:
        match settings["method"]:
            case "variational":  # The first row is the mean of the approximation.
                return 1, int(settings.get("output_samples", 0))
            case "laplace":
                return 0, int(settings.get("draws", 0))
            case "pathfinder":
                return 0, _count_pathfinder_draws(settings)
        skipped_count, draw_count = _count_sampler_rows(settings)
    except ValueError, ZeroDivisionError:
        raise InputError("the iteration counts in its header comments are invalid") from None
    return _count_adaptation_rows(table) if skipped_count is None else skipped_count, draw_count


def _count_pathfinder_draws(settings: dict[str, str]) -> int:
    is_resampled = settings.get("num_paths", "1") != "1" and all(
        settings.get(name, "true") in _TRUE_VALUES for name in ("psis_resample", "calculate_lp")
    )
    return int(settings.get("num_psis_draws" if is_resampled else "num_draws", 0))


def _count_sampler_rows(settings: dict[str, str]) -> tuple[int | None, int]:
    """Return the number of saved warm-up rows (None if not stated), and the number of draws."""
    thin = int(settings.get("thin", 1))
    warmup_iterations = settings.get("num_warmup", settings.get("warmup"))
    sampling_iterations = int(settings.get("num_samples", 0))
    if "warmup" in settings and "iter" in settings:  # RStan's iter includes the warm-up.
        sampling_iterations = int(settings["iter"]) - int(settings["warmup"])
    draw_count = math.ceil(sampling_iterations / thin)
    algorithms = {settings.get(name, "").lower() for name in ("algorithm", "sampler_t")}
    if "fixed_param" in algorithms or settings.get("save_warmup", "").lower() not in _TRUE_VALUES:
        return 0, draw_count
    if warmup_iterations is None:
        return None, draw_count
    return math.ceil(int(warmup_iterations) / thin), draw_count


def _count_adaptation_rows(table: Table) -> int:
    """Return the number of rows above the comment that ends the warm-up."""
    for line in table.comments:
        if "Adaptation terminated" in line.text:
            return int((table.frame.index < line.number).sum())
    raise InputError("it has saved warm-up, but does not state the number of warm-up draws")
