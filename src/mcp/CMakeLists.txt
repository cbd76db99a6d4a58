gb_module(mcp USES base)
