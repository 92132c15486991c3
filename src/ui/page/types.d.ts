// What src/ui sends. Times are in milliseconds since the Unix epoch.

type Pulse = { version: number; trouble: string | null; onlyNamespace: string | null };

type Paged<T> = { rows: T[]; total: number; page: number; pages: number };

type QueueTree = { queues: Queue[]; remarks: string[]; capacity: Record<string, Record<string, number>> | null };

type Figure = { text: string; value: number };

type Usage = {
  partition: string | null;
  resource: string;
  used: Figure;
  guaranteed: Figure | null;
  limit: Figure | null;
  borrowed: Figure | null;
  idle: Figure | null;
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

type Named = { kind: string; namespace: string; name: string };

type Work = Named & {
  noun: string;
  state: string;
  queue: string | null;
  place: number | null;
  reason: string | null;
  message: string;
  hasEarmark: boolean;
  promisedStart: string | null;
};

type Waiting = { lines: [queue: string, length: number][]; work: Paged<Work> };

type Section = { heading: string | null; lines: { text: string; about: Named | null }[] };

type Why = { outline: { headline: string; tone: string; sections: Section[] }; about: Named; through: Named | null };

type Use = { allocatable: number; used: number; reserved: number; earmarked: number };

type ClusterNode = {
  name: string;
  partition: string;
  rack: string | null;
  problem: string | null;
  taints: string[];
  resources: Record<string, Use>;
  isSuspect: boolean;
  maintenance: { start: string; end: string | null } | null;
  notes: string[];
};

type Claim = { kind: string; work: Named; noun: string; queue: string | null; amounts: string };

type NodeDetail = { node: ClusterNode; claims: Claim[] };

type ScheduleSummary = {
  namespace: string;
  name: string;
  schedule: string;
  isReady: boolean;
  message: string;
  missedRuns: number;
};

type JobSummary = {
  namespace: string;
  name: string;
  phase: string;
  message: string;
  succeeded: number;
  failed: number;
  tasks: number;
  created: number;
};

type GangTime = {
  waitingSeconds: number;
  runningSeconds: number;
  lostSeconds: number;
  waitingSince?: string;
  runningSince?: string;
};

type Stage = {
  name: string;
  phase: string;
  tasks: number;
  succeeded: number;
  running: number;
  failed: number;
  tolerated: number;
  isSized: boolean;
  isFinally: boolean;
  gangSize: number | null;
  failedIndexes: string;
  lastFailure: string;
  isGang: boolean;
  time: GangTime | null;
  needs: { stage: string }[];
};

type Job = {
  namespace: string;
  name: string;
  phase: string;
  message: string;
  stages: Stage[];
  criticalPath: string[];
  remarks: string[];
};

type Task = {
  stage: string;
  index: number;
  attempt: number;
  state: string;
  node: string | null;
  created: number;
  started: number | null;
  finished: number | null;
  pod: string;
  worker: number | null;
  isWorker: boolean;
  cause: string;
  message: string;
};

type Frame = { x: number; y: number; width: number; height: number };

type Arrow = { points: [number, number][]; isCritical: boolean; isOneToOne: boolean; after: string };

type Layout = { boxes: Frame[]; arrows: Arrow[] };

type JobDetail = { job: Job; graph: Layout | null; tasks: Task[]; now: number };

type Log = { container: string; text: string; error: string | null };

type TaskDetail = { outcome: string | null; attempts: Task[]; shown: number | null; logs: Log[]; now: number };

// The page's own types.

type Hours = { gpu: number; cpu: number; idleGpu: number; idleCpu: number };

type UsageByQueue = { from: string; to: string; rows: { name: string; hours: Hours; days: Record<string, Hours> }[] };

type Address = { segments: string[]; parameters: URLSearchParams };

type View = {
  draw(data: unknown, address: Address): Child[];
  /** The parameters that the server applies. */
  forServer?: string[];
  /** The parameters that the page applies. */
  forPage?: string[];
  /** Whether it changes although the cluster does not, as a running task's bar and its log do. */
  ticks?(data: unknown): boolean;
};

type Loaded = { path: string; source: string; version: number; text: string; data: unknown; problem: string | null };

/** An element that Preact has yet to draw. */
type Markup = { type: unknown; props: unknown };

type Child = Markup | string | number | null | false | Child[];

type Attributes = Record<string, string | number | undefined | ((event: Event) => void)>;
