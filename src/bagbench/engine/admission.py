"""Admission decides which cases this machine can run, how long they may take, and which workers they need."""

from bagbench.engine import capacity, host, protocol
from bagbench.engine.engine import Engine
from bagbench.engine.groups import Group, Subject
from bagbench.engine.pool import Lane, UnusableCode, WorkerPool
from bagbench.engine.process import CaseError
from bagbench.errors import InputError

_CONTEXT_TIMEOUT = 120.0  # A choice. Starting CUDA takes seconds.
_COMPILE_SLACK = 10  # A case that compiles gets this many times the timeout.
_SLOWEST_BYTES_PER_SECOND = 50e6  # A large case gets as much longer as its bytes take at this speed.


def _rule_out_missing_hardware(engine: Engine, pool: WorkerPool) -> None:
    environment, cases = pool.environment, [outcome.case for outcome in pool.outcomes.values()]
    build = f"torch {environment.torch} in {pool.variant.python}"
    missing = capacity.missing_devices(engine.sweep, cases, environment.gpus, build)
    variables = host.worker_variables(pool.variant, engine.settings.allocator)
    for outcome in pool.outcomes.values():
        case = outcome.case
        if case["device"] in missing:
            outcome.give_up("skipped", f"there is no device {case['device']}")
        elif not capacity.has_device(case.devices[-1], environment.gpus):
            outcome.give_up("skipped", f"there is no device {case.devices[-1]}: it needs {len(case.devices)} GPUs")
        elif reason := capacity.why_too_few_cores(case.cores, len(engine.cores), environment.cpu_quota, variables):
            outcome.give_up("skipped", reason)


def _admits_two_processes(pool: WorkerPool, device: str) -> bool:
    lanes = [Lane(number=1), Lane(number=2)]
    pool.launch(lanes)
    pool.await_ready()
    pool.used.update(lanes)
    try:
        for lane in lanes:
            pool.workers[lane].ask_fresh(protocol.FreeGpuMemory([device]), _CONTEXT_TIMEOUT)
    except CaseError:
        return False
    finally:
        pool.retire(lanes)
    return True


def _find_whether_gpus_are_shared(engine: Engine) -> None:
    """Exclusive-process mode admits one process, unless NVIDIA's MPS stands in between. Only a trial can tell."""
    subjects = [subject for group in engine.groups.values() for subject in group.live]
    pool = engine.pools[0]
    for device in capacity.exclusive_gpus([subject.case for subject in subjects], pool.environment.gpus):
        if _admits_two_processes(pool, device):
            continue
        engine.has_one_gpu_context = True
        if any(sum(device in subject.case.devices for subject in group.live) > 1 for group in engine.groups.values()):
            raise InputError(
                f"{device} is in exclusive-process mode, so two builds cannot use it side by side. "
                "Have its compute mode set to DEFAULT, run under NVIDIA's MPS, or compare two stored runs."
            )


def _note_block(engine: Engine, group: Group, subject: Subject, largest_block: float) -> None:
    if engine.settings.allocator == "retain" and not subject.case.on_cuda and largest_block >= host.LARGE_BLOCK:
        for own in group.subjects:  # The sides of a comparison must have the same allocator.
            own.lane = own.lane._replace(large_blocks=True)


def _note_estimated_blocks(engine: Engine) -> None:
    for group in engine.groups.values():
        for subject in (subject for subject in group.subjects if not subject.case.on_cuda):
            if footprint := subject.case.benchmark.footprint(subject.case):
                _note_block(engine, group, subject, footprint.largest_block)


def _rule_out_large_cases(engine: Engine) -> None:
    free_memory, asked = host.free_memory(), engine.free_on_gpus

    def free_on_gpus(subject: Subject) -> float:
        devices = tuple(subject.case.devices)
        if subject.case.on_cuda and devices not in asked:
            if engine.has_one_gpu_context:
                subject.pool.retire(subject.pool.workers.keys() - {subject.lane})
            engine.start_workers([subject])
            subject.pool.used.add(subject.lane)  # With a CUDA context, the worker cannot wait as a spare.
            if reply := engine.ask(subject, protocol.FreeGpuMemory(list(devices))):
                asked[devices] = reply.value
        return asked.get(devices, 0.0)

    for group in engine.groups.values():
        for subject in group.live:
            case = subject.case
            subject.timeout *= _COMPILE_SLACK if case.benchmark.compiles(case) else 1
            gpu_free = free_on_gpus(subject)
            if not subject.is_live or not (footprint := case.benchmark.footprint(case)):
                continue
            subject.timeout += (footprint.resident + footprint.per_call + footprint.host) / _SLOWEST_BYTES_PER_SECOND
            # The references leave first, since the case may fit without them.
            references = [own for own in group.live if own.pool.variant.is_reference]
            for leaving in filter(None, (references, group.live)):
                free = free_memory, capacity.left_beside_contexts(gpu_free, case, len(group.live))
                if reason := capacity.why_too_large(case, footprint, *free, len(group.live), engine.settings.allocator):
                    for other in leaving:
                        other.outcome.give_up("skipped", reason)
            if not group.live:
                break


def _try_user_code(engine: Engine) -> None:
    """Build and check each case that runs a user's code, so that a slip in it ends the command at once.

    Nothing can estimate what such code allocates, so that is observed too.
    """
    for group in sorted(engine.groups.values(), key=lambda group: group.rank):
        for subject in (subject for subject in group.live if subject.case.code):
            subject.pool.retire(subject.pool.workers.keys() - {subject.lane})
            engine.start_workers([subject])
            try:
                engine.prepare(subject, is_trial=True)
            except UnusableCode as error:
                if not subject.pool.variant.is_reference:
                    raise
                subject.outcome.give_up("failed", str(error))
            block = (
                engine.ask(subject, protocol.LargestBlock()) if subject.is_live and not subject.case.on_cuda else None
            )
            engine.release(subject)
            _note_block(engine, group, subject, block.value if block else 0)
    for pool in engine.pools:
        pool.retire()  # Every variant must begin its first pass with fresh workers.


def admit(engine: Engine) -> None:
    _note_estimated_blocks(engine)
    groups = sorted(engine.groups.values(), key=lambda group: group.rank)
    # These first workers tell what each build and machine has.
    engine.start_workers(groups[0].subjects, [subject for group in groups for subject in group.subjects])
    for pool in engine.pools:
        _rule_out_missing_hardware(engine, pool)
    _find_whether_gpus_are_shared(engine)
    _rule_out_large_cases(engine)
    _try_user_code(engine)
