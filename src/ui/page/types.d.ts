// What src/ui sends. Times are in milliseconds since the Unix epoch.

type Pulse = { version: number; trouble: string | null };

type Overview = {
  onlyNamespace: string | null;
  queues: Queue[];
  lines: Line[];
  nodes: ClusterNode[];
  jobs: JobSummary[];
};

type Figure = { text: string; value: number };

type Usage = {
  partition: string | null;
  resource: string;
  used: Figure;
  guaranteed: Figure | null;
  limit: Figure | null;
};

type Queue = {
  name: string;
  depth: number;
  state: string;
  priority: number;
  weight: number;
  running: number;
  waiting: number;
  usage: Usage[];
  problems: string[];
};

type Line = { queue: string | null; length: number; first: Waiter[] };

type Waiter = {
  kind: string;
  namespace: string;
  name: string;
  place: number | null;
  reason: string;
  message: string;
  hasEarmark: boolean;
  promisedStart: string | null;
};

type Room = [all: number, used: number, reserved: number, earmarked: number];

type ClusterNode = { name: string; partition: string; rack: string | null; room: Record<string, Room> };

type JobSummary = {
  namespace: string;
  name: string;
  phase: string;
  message: string;
  succeeded: number;
  tasks: number;
  created: number;
};

type Stage = {
  name: string;
  phase: string;
  tasks: number;
  succeeded: number;
  running: number;
  failed: number;
  isGang: boolean;
  needs: { stage: string }[];
};

type Job = { namespace: string; name: string; phase: string; message: string; stages: Stage[]; criticalPath: string[] };

type Task = {
  stage: string;
  index: number;
  attempt: number;
  state: string;
  node: string | null;
  created: number;
  started: number | null;
  finished: number | null;
  message: string;
};

type Frame = { x: number; y: number; width: number; height: number };

type Arrow = { points: [number, number][]; isCritical: boolean; isOneToOne: boolean };

type Layout = { boxes: Frame[]; arrows: Arrow[] };

type JobDetail = { job: Job; graph: Layout | null; tasks: Task[]; now: number };

type Child = Node | string | number | null | false;

type Attributes = Record<string, string | number>;
