"""The benchmarks. Each module here is one, with its method in its docstring and a `run(bench)`."""
