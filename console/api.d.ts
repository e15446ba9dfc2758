// The API's answers. A test makes this file from /api/openapi.json.

declare namespace Api {
  type Access = "operator" | "viewer";
  type Advice = {
    command: string;
    effect: string;
    target: string | null;
  };
  type Amendment = {
    params: Record<string, string>;
    reach: string;
  };
  type Applied = {
    changed: boolean;
  };
  type Attempt = {
    attempt: number;
    endtime: string;
    execution: number;
    message: string | null;
    name: string;
    server: string;
    starttime: string;
    status: string;
    target: string;
  };
  type AttemptPage = {
    items: Attempt[];
    next: string | null;
  };
  type Checked = {
    faults: string[];
    maps: CheckedMap[];
  };
  type CheckedMap = {
    change: string;
    graph: Graph | null;
    nodemapid: string;
  };
  type Command = {
    command: string;
    createtime: string | null;
    issuer: string;
    params: string;
    reason: string;
    release: boolean;
    result: string | null;
    target: string;
    write_again: boolean;
  };
  type CriticalStep = {
    end: string;
    path: string;
  };
  type Day = {
    date: string;
    description: string | null;
    firings: Firing[];
    more: boolean;
    working: boolean | null;
  };
  type Dropped = {
    count: number;
    first: string;
    last: string;
    reason: string;
  };
  type EventDetail = {
    advice: Advice[];
    amendments: Amendment[];
    commands: Command[];
    concern: string | null;
    deadline: string | null;
    description: string | null;
    endtime: string | null;
    eventid: string;
    execution: number | null;
    failures: Failure[];
    late: boolean;
    message: string | null;
    nodemapid: string;
    nodes: Node[];
    now: string;
    outputs: Record<string, string>;
    params: Record<string, string>;
    planid: string | null;
    progress: Progress[];
    starttime: string | null;
    status: string;
    takes: string[];
    takes_with_target: string[];
    waiting: string | null;
  };
  type EventLine = {
    concern: string | null;
    endtime: string | null;
    eventid: string;
    nodemapid: string;
    remark: string;
    share_done: number | null;
    starttime: string | null;
    status: string;
  };
  type EventPage = {
    items: EventLine[];
    next: string | null;
  };
  type Failure = {
    attempt: number | null;
    lost: boolean;
    message: string;
    output: string;
    path: string;
    target: string;
  };
  type Firing = {
    eventid: string;
    scheduleid: string;
    status: string | null;
    time: string;
  };
  type Forecast = {
    at_risk: boolean;
    critical_path: CriticalStep[];
    deadline: string | null;
    eventid: string;
    expected_end: string | null;
    history: number;
    nodemapid: string;
    notes: string[];
    start: string | null;
  };
  type Graph = {
    maps: GraphMap[];
  };
  type GraphMap = {
    name: string;
    nodemapid: string;
    params: Record<string, string>;
    steps: GraphStep[];
  };
  type GraphStep = {
    after: number[];
    alias: string | null;
    finally: boolean;
    key: string;
    kind: string;
    map: number | null;
    name: string;
    splitby: string | null;
    traits: string[];
  };
  type LastArrival = {
    eventid: string;
    file: string;
    status: string;
  };
  type LastFiring = {
    eventid: string;
    status: string;
  };
  type Log = {
    attempt: number;
    execution: number;
    size: number;
    target: string;
    time: string;
  };
  type Logs = {
    has_file: boolean;
    items: Log[];
    shown: number | null;
    text: string;
  };
  type MapDetail = {
    faults: string[];
    graph: Graph;
  };
  type MapFile = {
    text: string;
    version: string;
  };
  type MapLine = {
    kind: string;
    name: string;
    nodemapid: string;
  };
  type Minute = {
    attempts_completed: number;
    attempts_failed: number;
    events_completed: number;
    events_failed: number;
    time: string;
  };
  type Node = {
    alias: string | null;
    branches: string[];
    critical: boolean;
    done: number;
    endtime: string | null;
    failed: number;
    first_targets: string[];
    message: string | null;
    name: string;
    params: Record<string, Parameter>;
    path: string;
    running: number;
    split: boolean;
    starttime: string | null;
    status: string;
    submap: boolean;
    tasks: RunningTask[];
    total: number;
    unserved: boolean;
    waiting: string | null;
  };
  type Ordered = {
    result: string | null;
    status: string | null;
  };
  type Overview = {
    active: EventLine[];
    attention: EventLine[];
    counted: number;
    latest: EventLine[];
    minutes: Minute[];
    now: string;
    running: number;
    servers: Server[];
    troubled: number;
    waiting: number;
  };
  type Parameter = {
    from: string;
    value: string;
  };
  type Problem = {
    error: string;
  };
  type Progress = {
    attempt: number;
    counts: Record<string, number>;
    records_per_second: number;
    seconds_left: number | null;
    seconds_processing: number;
    seconds_reading: number;
    seconds_writing: number;
    share_done: number | null;
    target: string;
  };
  type Rerun = {
    amended: string[];
    done: number;
    earlier_rows: string[];
    left: number | null;
    name: string;
    path: string;
  };
  type RunningTask = {
    attempt: number;
    server: string;
    starttime: string;
    target: string;
  };
  type Schedule = {
    blocked: string | null;
    calendar: string;
    cron: string;
    day_starts: string;
    dayrule: string;
    dropped: Dropped[];
    enabled: boolean;
    fault: string | null;
    from: string;
    last: LastFiring | null;
    misfire: string;
    next: Record<string, string>[];
    nodemapid: string;
    note: string | null;
    overlap: string;
    params: string;
    queued: number;
    scheduleid: string;
    state: string;
    timezone: string;
    until: string;
  };
  type Server = {
    capacity: number;
    heartbeat: string;
    host: string;
    leader: boolean;
    load: number;
    name: string;
    only_event: string | null;
    pid: number;
    pools: string[];
    relayed: boolean;
    role: string;
    running: number;
    starttime: string;
    state: string;
    tasks: string[];
  };
  type Session = {
    access: Access;
    database: string;
    version: string;
  };
  type SkippedPage = {
    items: SkippedRecord[];
    next: string | null;
  };
  type SkippedRecord = {
    cause: string;
    place: string;
    record: string;
    target: string;
  };
  type Submitted = {
    created: boolean;
    eventid: string;
  };
  type Trigger = {
    blocked: string | null;
    enabled: boolean;
    fault: string | null;
    last: LastArrival | null;
    looked: string | null;
    nodemapid: string;
    params: string;
    queued: number;
    server: string | null;
    state: string;
    triggerid: string;
    waiting: string | null;
    watch: string;
  };
}
