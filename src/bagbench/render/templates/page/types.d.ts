// The shapes of the data that render/page embeds. A time is in seconds, and a ratio is new over base.
type Maybe<T> = T | null | undefined;
type Figures = (number | null)[];

interface MetricFigures { value: Maybe<number>; base?: Maybe<number>; ratio?: Maybe<number>; verdict?: string }
interface ChangePoint { run: number; ratio: number; is_creep: boolean }

/** Each list of figures has an entry for each run. */
interface Past {
  measured: Figures;
  /** The times at the machine's usual speed, if anything tells that speed. */
  corrected: Figures | null;
  fitted: Figures;
  noise: number;
  changes: ChangePoint[];
  breaks: number[];
}

/** Each list has an entry for each build. A ratio is to the first build that has the case. */
interface ByBuild { times: Figures; ratios: Figures; is_clear: number[] }

/** A case's ratio to its baseline, which is a case of the same run that differs from it in one axis. */
interface Contrast { baseline: string; baseline_value: string; baseline_seconds: number; seconds: number; ratio: number; text: string }

/** On a GPU, the limit has another name. */
interface Limit { name: "limit" | "bandwidth bound"; seconds: number; multiple: number }

interface Case {
  id: string;
  axes: Record<string, string>;
  /** Without a comparison, the case's status stands here. */
  verdict: string;
  note?: string;
  since?: string;
  ratio?: Maybe<number>;
  low?: Maybe<number>;
  high?: Maybe<number>;
  threshold?: Maybe<number>;
  /** The ratio is corrected, by a reference build or by the yardsticks. */
  allows_for_machine?: boolean;
  base_seconds?: Maybe<number>;
  /** The new time as measured. */
  seconds?: Maybe<number>;
  /** The base time multiplied by the ratio, where the sides took turns. */
  derived_seconds?: number;
  device_seconds?: number;
  metrics?: Record<string, MetricFigures>;
  gb_per_second?: number;
  limit?: Limit;
  why_no_limit?: string;
  past?: Maybe<Past>;
  by_build?: ByBuild;
  command?: Maybe<string>;
  /** The keys are axes. */
  against: Record<string, Contrast>;
}

interface Curve { name: string; points: [size: number, caseId: string][] }
interface ScalingChart { size: string; by: string; name: string; curves: Curve[] }

interface View {
  cases: Case[];
  names: [base: string, new: string];
  metrics: Record<string, { title: string; unit: string }>;
  words: Record<string, [axis: string, value: string]>;
  scaling: ScalingChart[];
  ratio_axes: string[];
  runs: string[];
  builds: string[];
  health: { name: string; ratios: Figures }[];
  /** The script adds the next two. */
  caseById: Map<string, Case>;
  axes: Axes;
}

/** For each axis, the number of cases that have each of its values. */
type Axes = Map<string, Map<string, number>>;

/** All that the reader has chosen, which the address holds. An empty text is the default. `at` names a section. */
type State = Record<"series" | "filter" | "verdict" | "case" | "sort" | "page" | "along" | "size" | "by" | "chart" | "at", string>;

/** One word of the filter. It has an axis if it stands for exact values. */
interface Term { word: string; isNegated: boolean; axis?: string; values: string[] }

interface Column<Item> {
  title: string;
  key(item: Item): Maybe<string | number>;
  cell(item: Item): string | Node;
  style: string;
}

type Chart = HTMLElement & { on(event: string, listener: (event: any) => void): void; removeAllListeners(event: string): void };
declare const Plotly: { react(target: string, traces: object[], layout: object, options: object): Promise<Chart> };
