// The data that reports/site/*.py writes, and what the scripts add to it. Only tsc reads this file.

// biome-ignore lint/suspicious/noExplicitAny: The bundled copy comes without its types.
declare const uPlot: any;

type Params = Record<string, string>;
type Counts = [status: string, count: number][];

/** `Entry` in entries.py. */
interface Entry {
  key: string;
  backend: string;
  version: string;
  device: string;
  started: number | null;
  seconds: number;
  command: string;
  complete: boolean;
  gate: number;
  size: number;
  ran: number;
  selection: string;
  notes: string[];
  table: string;
  /** Why it is not whole, or "". */
  partial: string;
  /** Its backend's. */
  label: string;
  track: Track;
}

/** `RunEntry` in entries.py. */
interface Run extends Entry {
  track: Track<Run>;
  counts: Counts;
  suites: [string, Counts][];
  modes: string[];
  surprises: number;
  planned: number;
  seed: number;
  level: string;
  part: number;
  parts: number;
  subject: string;
  examples: string;
  changes: {
    since: string;
    regressions: number;
    fixes: number;
    others: number;
    same: number;
    added: number;
    added_failures: number;
    dropped: number;
  } | null;
}

interface Track<E extends Entry = Entry> {
  runs: E[];
  headline: string;
  kind: "run" | "bench";
}

interface Backend {
  label: string;
  tracks: Track<Run>[];
  benches: Track | null;
  times: string[];
}

/** `FailureGroup` in results.py. Its script and report are in the evidence of its smallest case. */
interface Group {
  name: string;
  id: string;
  mode: string;
  count: number;
  command: string;
  repro: string;
  issue: string;
  title: string;
  smallest: string;
  findings: string[];
  conditions: string[];
  script: boolean;
  no_script: string;
  report: boolean;
  smallestCase: Case;
  cause: Cause;
}

/** One or more groups that are one fault. */
interface Cause {
  key: string;
  /** The label of its entry in the expectations, or "". */
  name: string;
  title: string;
  groups: Group[];
  cases: Case[];
}

interface Case {
  id: string;
  /** Without the run's seed. */
  unseeded: string;
  mode: string;
  suite: string;
  tags: string[];
  status: string;
  indirect: boolean;
  reason: string;
  symptom: string;
  expected: string;
  surprise: string;
  group: Group | undefined;
  run: Run;
  block: { evidence: [number, string][] };
  /** In its block. */
  number: number;
  place?: Place | null;
  /** The same case in the run before, if its outcome differs; null if that run lacks it. */
  before?: Case | null;
}

interface Place {
  family: string;
  op: string;
  mesh: string;
  src: string | null;
  dst: string | null;
  second: string | null;
  grad: string | null;
}

interface Evidence {
  details?: string[];
  excerpt?: { name: string; type: string; mesh: string; tiles: object[] };
  cause?: string;
  modules?: string[];
  where?: string;
  command?: string;
  repro?: string;
  script?: string;
  report?: string;
}

interface CaseTable {
  cases: Case[];
  causes: Cause[];
}

/** The cases of all runs that are shown for one backend. */
interface BackendTable extends CaseTable {
  label: string;
  runs: Run[];
  modes: string[];
}

/** `Measurement` in benchmarks.py. */
interface Measurement {
  id: string;
  mode: string;
  op: string;
  series: string;
  mesh: string;
  source: string;
  target: string;
  size: number;
  status: string;
  reason: string;
  median: number | null;
  quartiles: [number, number] | null;
  collective: string;
  algorithm_bandwidth: number | null;
  bus_bandwidth: number | null;
  raw_median: number | null;
  least_bytes: number | null;
  sent_bytes: number | null;
  counted_by: string;
}

/** The measurements of one backend in one mode. */
interface Lane {
  label: string;
  bench: Entry;
  rows: Measurement[];
  style: number;
}

/** One benchmark's times, oldest first. */
interface Timeline {
  label: string;
  /** The backend, and the mode if it has several. */
  owner: string;
  id: string;
  mode: string;
  points: { bench: Entry; median: number }[];
}
