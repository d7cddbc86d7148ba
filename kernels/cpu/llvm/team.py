"""Threads that stay together through a loop, since calling on torch's pool takes as long as a short step does.

The first member leads: it runs the loop, and offers the others their parts of each step. Every other member watches a
mailbox of its own. The leader takes back an offer that is still there when its own part is done, so it never waits for
a member that is not running, and nothing depends on the pool giving each member a thread.
"""

from __future__ import annotations

from brainc.kernels.cpu.kernel import MAILBOX_WORDS
from brainc.kernels.cpu.machine import Machine

PARALLEL_FOR = "torch_parallel_for"
GATHER, SHARE = "team.gather", "team.share"  # each takes the mailboxes, a number of workers, a task and its pointer
_EMPTY, _OFFERED, _TAKEN, _CLOSED = range(4)  # a mailbox's first word; the task and what it is given follow


def team_functions(machine: Machine) -> list[str]:
    """And their declarations. A task is a function of a range of workers, and of a pointer."""
    pause, declaration = _PAUSES.get(machine.family, ("", ""))
    functions = f"""define internal void @{GATHER}(ptr %boxes, i64 %members, ptr %task, ptr %given) noinline #0 {{
start:
  call void @team.set_all(ptr %boxes, i64 %members, i64 {_EMPTY})
  call void @team.fill(ptr %boxes, ptr %task, ptr %given)
  store i64 %members, ptr %boxes
  %status = call i32 @{PARALLEL_FOR}(i64 0, i64 %members, i64 1, ptr @team.member, ptr %boxes)
  ret void
}}

define internal void @team.member(i64 %member, i64 %end, ptr %boxes) noinline #0 {{
start:
  %box = getelementptr [{MAILBOX_WORDS} x i64], ptr %boxes, i64 %member
  %leads = icmp eq i64 %member, 0
  br i1 %leads, label %lead, label %watch
lead:
  call void @team.run(ptr %box, i64 0)
  %members = load i64, ptr %boxes
  call void @team.set_all(ptr %boxes, i64 %members, i64 {_CLOSED})
  br label %done
watch:
  %state = load atomic i64, ptr %box acquire, align 8
  switch i64 %state, label %wait [i64 {_OFFERED}, label %take i64 {_CLOSED}, label %done]
wait:
  {pause}
  br label %watch
take:
  call void @team.take(ptr %box, i64 %member)
  br label %watch
done:
  ret void
}}

define internal void @{SHARE}(ptr %boxes, i64 %workers, ptr %task, ptr %given) noinline #0 {{
start:
  br label %offer
offer:
  %offered = phi i64 [1, %start], [%next_offered, %offer]
  %box = getelementptr [{MAILBOX_WORDS} x i64], ptr %boxes, i64 %offered
  call void @team.fill(ptr %box, ptr %task, ptr %given)
  store atomic i64 {_OFFERED}, ptr %box release, align 8
  %next_offered = add i64 %offered, 1
  %offers_more = icmp slt i64 %next_offered, %workers
  br i1 %offers_more, label %offer, label %own
own:
  call void %task(i64 0, i64 1, ptr %given)
  br label %collect
collect:
  %worker = phi i64 [1, %own], [%worker, %wait], [%worker, %take], [%next, %collected]
  %its_box = getelementptr [{MAILBOX_WORDS} x i64], ptr %boxes, i64 %worker
  %state = load atomic i64, ptr %its_box acquire, align 8
  switch i64 %state, label %wait [i64 {_OFFERED}, label %take i64 {_EMPTY}, label %collected]
wait:
  {pause}
  br label %collect
take:
  call void @team.take(ptr %its_box, i64 %worker)
  br label %collect
collected:
  %next = add i64 %worker, 1
  %collects_more = icmp slt i64 %next, %workers
  br i1 %collects_more, label %collect, label %done
done:
  ret void
}}

define internal void @team.take(ptr %box, i64 %worker) #0 {{
start:
  %exchange = cmpxchg ptr %box, i64 {_OFFERED}, i64 {_TAKEN} acquire monotonic
  %won = extractvalue {{i64, i1}} %exchange, 1
  br i1 %won, label %work, label %done
work:
  call void @team.run(ptr %box, i64 %worker)
  store atomic i64 {_EMPTY}, ptr %box release, align 8
  br label %done
done:
  ret void
}}

define internal void @team.fill(ptr %box, ptr %task, ptr %given) #0 {{
start:
  %task_place = getelementptr i64, ptr %box, i64 1
  %given_place = getelementptr i64, ptr %box, i64 2
  store ptr %task, ptr %task_place
  store ptr %given, ptr %given_place
  ret void
}}

define internal void @team.run(ptr %box, i64 %worker) #0 {{
start:
  %task_place = getelementptr i64, ptr %box, i64 1
  %given_place = getelementptr i64, ptr %box, i64 2
  %task = load ptr, ptr %task_place
  %given = load ptr, ptr %given_place
  %end = add i64 %worker, 1
  call void %task(i64 %worker, i64 %end, ptr %given)
  ret void
}}

define internal void @team.set_all(ptr %boxes, i64 %members, i64 %state) #0 {{
start:
  br label %each
each:
  %member = phi i64 [1, %start], [%next, %each]
  %box = getelementptr [{MAILBOX_WORDS} x i64], ptr %boxes, i64 %member
  store atomic i64 %state, ptr %box release, align 8
  %next = add i64 %member, 1
  %more = icmp slt i64 %next, %members
  br i1 %more, label %each, label %done
done:
  ret void
}}"""
    return [functions, declaration, f"declare i32 @{PARALLEL_FOR}(i64, i64, i64, ptr, ptr)"]


_PAUSES = {  # for a thread that spins, by the family of its processor
    "x86": ("call void @llvm.x86.sse2.pause()", "declare void @llvm.x86.sse2.pause()"),
    "arm": ("call void @llvm.aarch64.hint(i32 1)", "declare void @llvm.aarch64.hint(i32)"),
}
