{ global: aggrex_plugin_v1; local: *; };
