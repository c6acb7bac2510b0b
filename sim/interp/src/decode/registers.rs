//! Lets short-lived values share registers. PTX gives each its own, and a warp's would not fit a cache.

use std::ops::Range;

use crate::code::{Op, Slot, Step};

#[derive(Clone, Copy, Default)]
struct Life {
    /// The stretch of code between labels in which it was first seen.
    stretch: Option<usize>,
    /// Whether each use is in that stretch, and follows a write that always happens.
    is_short: bool,
    last: usize,
    slot: Option<Slot>,
}

/// Renumbers the registers `own` of the function that runs from `entry` to the last step. Returns their new end.
pub(super) fn share(steps: &mut [Step], entry: usize, own: Range<Slot>) -> Slot {
    let steps = &mut steps[entry..];
    let mut is_target = vec![false; steps.len()];
    for step in &*steps {
        match &step.op {
            Op::Branch(target) => is_target[target - entry] = true,
            Op::Switch(targets) => targets.iter().for_each(|target| is_target[target - entry] = true),
            _ => {}
        }
    }
    let index = |slot: Slot| own.contains(&slot).then(|| (slot - own.start) as usize);
    let (mut lives, mut stretch) = (vec![Life::default(); own.len()], 0);
    for (at, step) in steps.iter().enumerate() {
        stretch += usize::from(is_target[at]);
        let reads = step.guard.iter().map(|guard| &guard.0).chain(&step.inputs).map(|&slot| (slot, false));
        for (slot, defines) in reads.chain(step.outputs.iter().map(|&slot| (slot, step.guard.is_none()))) {
            let Some(life) = index(slot).map(|index| &mut lives[index]) else { continue };
            life.is_short = life.stretch.map_or(defines, |first| life.is_short && first == stretch);
            (life.stretch, life.last) = (life.stretch.or(Some(stretch)), at);
        }
    }
    let (mut end, mut free, mut ended) = (own.start, Vec::new(), Vec::new());
    for (at, step) in steps.iter_mut().enumerate() {
        for slot in
            step.guard.iter_mut().map(|guard| &mut guard.0).chain(&mut step.inputs).chain(&mut step.outputs)
        {
            let Some(life) = index(*slot).map(|index| &mut lives[index]) else { continue };
            *slot = *life.slot.get_or_insert_with(|| {
                let reused = if life.is_short { free.pop() } else { None };
                end += Slot::from(reused.is_none());
                reused.unwrap_or(end - 1)
            });
            if life.last == at && std::mem::take(&mut life.is_short) {
                ended.push(*slot);
            }
        }
        free.append(&mut ended);
    }
    end
}
