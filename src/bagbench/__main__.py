"""The entry point of the `bagbench` command and of `python -m bagbench`."""

import sys

from bagbench.errors import explain_failure

_INTERRUPTED = 130  # Shells give this status, 128 + SIGINT, after Ctrl-C.


def main() -> None:
    """Left to Python, a library that fails to import would give exit 1, the status of a regression."""
    try:
        from bagbench import cli
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except Exception as error:
        message, status = explain_failure(error)
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(status)
    cli.main(prog_name="bagbench")


if __name__ == "__main__":
    main()
