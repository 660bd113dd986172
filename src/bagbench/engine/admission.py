"""Admission decides which cases this machine can run, how long they may take, and which workers they need."""

from collections.abc import Sequence

from bagbench.engine import capacity, host, protocol
from bagbench.engine.capacity import GpuRoom
from bagbench.engine.groups import Group, Subject
from bagbench.engine.hold import Hold
from bagbench.engine.keeper import Keeper
from bagbench.engine.plan import Plan
from bagbench.engine.pool import UnusableCode, WorkerKey, WorkerPool
from bagbench.engine.process import COMPILE_SLACK, CaseError
from bagbench.errors import InputError

_MOST_PASSES_AHEAD = 2  # A choice: the workers of so many later passes may start along with the first.
_CONTEXT_TIMEOUT = 120.0  # A choice. Starting CUDA takes seconds.
_SLOWEST_BYTES_PER_SECOND = 50e6  # A large case gets as much longer as its bytes take at this speed.


def _rule_out_missing_hardware(plan: Plan, pool: WorkerPool, cores: int) -> None:
    environment = pool.environment
    cases = [outcome.case for outcome in pool.outcomes.values()]
    build = f"torch {environment.torch} in {pool.variant.python}"
    missing = capacity.missing_devices(plan.sweep, cases, environment.gpus, build)
    variables = host.worker_variables(pool.variant, plan.settings.allocator)
    for outcome in pool.outcomes.values():
        case = outcome.case
        if case["device"] in missing:
            outcome.give_up("skipped", f"there is no device {case['device']}")
        elif not capacity.has_device(case.devices[-1], environment.gpus):
            outcome.give_up("skipped", f"there is no device {case.devices[-1]}: it needs {len(case.devices)} GPUs")
        elif reason := capacity.why_too_few_cores(case.cores, cores, environment.cpu_quota, variables):
            outcome.give_up("skipped", reason)


def _admits_two_processes(pool: WorkerPool, device: str) -> bool:
    worker_keys = [WorkerKey(number=1), WorkerKey(number=2)]
    pool.launch(worker_keys)
    pool.await_ready()
    pool.used.update(worker_keys)
    try:
        for worker_key in worker_keys:
            pool.workers[worker_key].ask_fresh(protocol.FreeGpuMemory([device]), _CONTEXT_TIMEOUT)
    except CaseError:
        return False
    finally:
        pool.retire(worker_keys)
    return True


def _has_one_gpu_context(pool: WorkerPool, groups: Sequence[Group]) -> bool:
    """Exclusive-process mode admits one process, unless NVIDIA's MPS stands in between. Only a trial can tell."""
    cases = [subject.case for group in groups for subject in group.live]
    exclusive = capacity.exclusive_gpus(cases, pool.environment.gpus)
    unshared = [device for device in exclusive if not _admits_two_processes(pool, device)]
    for device in unshared:
        if any(sum(device in subject.case.devices for subject in group.live) > 1 for group in groups):
            raise InputError(
                f"{device} is in exclusive-process mode, so two builds cannot use it side by side. "
                "Have its compute mode set to DEFAULT, run under NVIDIA's MPS, or compare two stored runs."
            )
    return bool(unshared)


def _note_block(plan: Plan, group: Group, largest_block: float) -> None:
    if plan.settings.allocator != "system" and largest_block >= host.LARGE_BLOCK:
        for subject in group.subjects:  # The sides of a comparison must have the same allocator.
            subject.worker_key = subject.worker_key._replace(large_blocks=True)


def _note_estimated_blocks(plan: Plan, group: Group) -> None:
    for subject in group.subjects:
        if not subject.case.on_cuda and (footprint := subject.case.benchmark.footprint(subject.case)):
            _note_block(plan, group, footprint.largest_block)
            # A kernel may gather all its rows into one block. To learn that only in the trial would cost new
            # workers, and a wrong guess gives both sides the same allocator.
            if subject.case.code and plan.is_comparison:
                _note_block(plan, group, footprint.rows_read)


def _find_gpu_room(plan: Plan, keeper: Keeper, groups: Sequence[Group]) -> GpuRoom:
    has_one_context = _has_one_gpu_context(keeper.pools[0], groups)
    free_bytes: dict[tuple[str, ...], float] = {}
    for subject in [subject for group in groups for subject in group.live if subject.case.on_cuda]:
        devices = tuple(subject.case.devices)
        if devices in free_bytes:
            continue
        if has_one_context:
            keeper.keep_only([subject])
        keeper.start([subject])
        subject.pool.used.add(subject.worker_key)  # With a CUDA context, the worker cannot wait as a spare.
        if reply := Hold(plan, keeper, [subject]).ask(subject, protocol.FreeGpuMemory(list(devices))):
            free_bytes[devices] = reply.value
    return GpuRoom(free_bytes, has_one_context)


def _rule_out_if_too_large(plan: Plan, group: Group, free_memory: int, gpu_room: GpuRoom) -> None:
    for subject in group.live:
        case = subject.case
        if case.benchmark.compiles(case):
            subject.timeout *= COMPILE_SLACK
        if not subject.is_live:  # An earlier subject was too large, and took this one with it.
            continue
        footprint = case.benchmark.footprint(case)
        if footprint is None:
            continue
        subject.timeout += (footprint.resident + footprint.per_call + footprint.host) / _SLOWEST_BYTES_PER_SECOND
        # The references leave first, since the case may fit without them.
        references = [side for side in group.live if side.pool.variant.is_reference]
        for leaving in filter(None, (references, group.live)):
            sides = len(group.live)
            gpu_free = capacity.left_beside_contexts(gpu_room.free_bytes.get(tuple(case.devices), 0.0), case, sides)
            if reason := capacity.why_too_large(case, footprint, free_memory, gpu_free, sides, plan.settings.allocator):
                for side in leaving:
                    side.outcome.give_up("skipped", reason)


def _try_user_code(plan: Plan, keeper: Keeper, group: Group, subject: Subject) -> None:
    """Build and check a case that runs a user's code, so that a slip in it ends the command at once.

    Nothing can estimate what such code allocates, so that is observed too.
    """
    subject.pool.retire(subject.pool.workers.keys() - {subject.worker_key})
    keeper.start([subject])
    hold = Hold(plan, keeper, [subject])
    try:
        hold.build(is_trial=True)
    except UnusableCode as error:
        if not subject.pool.variant.is_reference:
            raise
        subject.outcome.give_up("failed", str(error))
    block = None
    if subject.is_live and not subject.case.on_cuda:
        block = hold.ask(subject, protocol.LargestBlock())
    hold.release()
    if block:
        _note_block(plan, group, block.value)


def admit(plan: Plan, keeper: Keeper, groups: Sequence[Group]) -> GpuRoom:
    """Give up the subjects that cannot run here, and return the room that the GPUs have for the others."""
    for group in groups:
        _note_estimated_blocks(plan, group)
    groups = sorted(groups, key=lambda group: group.sort_key)
    subjects = [subject for group in groups for subject in group.subjects]
    one_for_each_worker = list({(subject.pool, subject.worker_key): subject for subject in subjects}.values())
    # The first workers tell what each build and machine has.
    for_later_passes = one_for_each_worker * min(plan.settings.processes - 1, _MOST_PASSES_AHEAD)
    keeper.start(groups[0].subjects, subjects, for_later_passes)
    for pool in keeper.pools:
        _rule_out_missing_hardware(plan, pool, len(keeper.cores))
    gpu_room = _find_gpu_room(plan, keeper, groups)
    free_memory = host.free_memory()
    for group in groups:
        _rule_out_if_too_large(plan, group, free_memory, gpu_room)
    for group in groups:
        for subject in group.live:
            if subject.case.code:
                _try_user_code(plan, keeper, group, subject)
    if any(subject.case.on_cuda for subject in subjects):
        keeper.keep_only([])  # The workers' CUDA contexts would take room from the first group.
    return gpu_room
