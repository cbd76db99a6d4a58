// The parts of the API's replies that the console reads, and what its views share.

interface Run {
  run_id: string;
  tenant_id: string;
  state: string;
  image: string;
  labels: Record<string, string>;
  limits: { cpu_millicores: number; memory_bytes: number; workspace_bytes: number };
  created_at: string;
}

interface Usage {
  run: Run;
  cpu_millicores: number;
  memory_bytes: number;
  disk_bytes: number;
  bytes_sent: number;
  bytes_received: number;
  open_connections: number;
  command: string | null;
  running: boolean;
}

interface Survey {
  measured: boolean;
  sandboxes: number;
  cpu_millicores: number;
  memory_bytes: number;
  usage: Usage[];
}

interface RunEvent {
  at: string;
  kind: string;
  id: string;
  title: string;
  text: string;
  outcome: string;
  failed: boolean;
  details: string[];
}

interface Approval {
  approval_id: string;
  tenant_id: string;
  run_id: string;
  tool: string;
  arguments: Record<string, unknown> | null;
  run_classes: string[];
  destinations: { host: string; port: number }[];
  credentials: string[];
  created_at: string;
  expires_at: string;
}

interface Stored {
  tenant_id: string;
  run_id: string | null;
  created_at: string;
  expires_at: string | null;
}

interface Artifact extends Stored {
  artifact_id: string;
  filename: string;
  origin: string;
  size_bytes: number;
}

interface Snapshot extends Stored {
  snapshot_id: string;
  name: string | null;
  memory: boolean;
  byte_count: number;
}

interface Tenant {
  tenant_id: string;
  scopes: string[];
  settings: Record<string, number>;
  usage: Record<string, number>;
}

interface Executor {
  address: string;
  state: string;
  sandboxes: number;
  max_sandboxes: number;
  error: string | null;
}

type Page<Name extends string, Item> = Record<Name, Item[]> & { next_cursor: string | null };

/** What each route answers. RUN stands for an id. */
interface Replies {
  "tenant": Tenant;
  "usage": Survey;
  "executors": { executors: Executor[] };
  "runs": Page<"runs", Run>;
  "runs/RUN/timeline": Page<"events", RunEvent> & { run: Run };
  "audit": Page<"calls", { outcome: string | null; killed_by: string | null }>;
  "approvals": Page<"approvals", Approval>;
  "artifacts": Page<"artifacts", Artifact>;
  "snapshots": Page<"snapshots", Snapshot>;
}

type Query = Record<string, string | number | null | undefined>;
type Child = Node | string | null | undefined | false | Child[];

/** The address after the #, and who is looking. */
interface Place {
  path: string;
  id: string;
  query: Record<string, string>;
  caller: Tenant;
}

interface View {
  title: string;
  /** A token needs one of them. */
  scopes: string[];
  /** Drawn once, so that no refresh disturbs what is being typed. */
  filters?(place: Place): Child;
  /** Runs every two seconds. */
  load(place: Place): Promise<Child>;
}
