pytest_plugins = ["bagbench.plugin"]
