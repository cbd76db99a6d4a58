-- Tenants' own MCP servers.

CREATE TABLE mcp_servers (
    tenant_id TEXT NOT NULL,
    name TEXT NOT NULL,
    url TEXT NOT NULL,
    credential TEXT NOT NULL, -- its name, or empty
    created_at BIGINT NOT NULL,
    revision TEXT NOT NULL DEFAULT '', -- of the protocol; like the rest, unset until it is listed
    tools TEXT, -- a JSON array
    listed_at BIGINT,
    PRIMARY KEY (tenant_id, name)
);
