//! Executes a runtime's kernels from their PTX, and holds each to what its launch declared.
//!
//! Buffers lie side by side in a pool, so a kernel that ran off one would land in the next. Each group of arguments that
//! overlap therefore sees its allocation through a *window* of addresses of its own.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use rustc_hash::FxHashMap;
use tidelock::Grid;
use tidelock::backend::{Argument, Mode};
use tidelock_interp::{self as interp, Access, Cause, Extent, Fault, Module, Program, Space, Touch};

use super::declared::{Breach, Declared, READS, WRITES, joined, outside, overlap};
use crate::driver::bytes::{Contents, Place};
use crate::driver::handles::Id;
use crate::driver::{Code, Error, Executable, Execution, Result, Span};
use crate::program::{Ending, Statement};

/// An allocation starts in the middle of a window, and a variable at the start of one of the windows from `VARIABLES` on.
const WINDOW: u64 = 1 << 41;
const VARIABLES: u64 = 1 << 62;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Loaded {
    module: Module,
    addresses: Arc<[u64]>,
    variables: OnceLock<Vec<Place>>,
}

struct Entry {
    name: String,
    /// Its module, its place there and its steps; or why it cannot be executed.
    code: std::result::Result<(Arc<Loaded>, usize, Program), String>,
}

#[derive(Default)]
struct Tables {
    /// By device and text: the module, and the numbers of its kernels.
    modules:
        FxHashMap<(u32, String), (std::result::Result<Arc<Loaded>, interp::Error>, FxHashMap<String, u64>)>,
    entries: Vec<Arc<Entry>>,
    /// Each window's allocation. A pointer that a kernel has stored stays good for later ones.
    windows: Vec<Id>,
    by_start: FxHashMap<(Id, usize), u64>,
}

/// All the PTX of one simulator.
#[derive(Default)]
pub(super) struct Modules {
    tables: Mutex<Tables>,
    /// Some kernel has left bytes unwritten, so a later one may go wrong through no fault of its own.
    has_skipped: AtomicBool,
}

impl std::fmt::Debug for Modules {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Modules").finish_non_exhaustive()
    }
}

impl Modules {
    /// A number above zero for the kernel.
    pub fn load(&self, device: u32, text: &str, name: &str) -> u64 {
        let Tables { modules, entries, .. } = &mut *lock(&self.tables);
        let (module, numbers) = modules.entry((device, text.into())).or_insert_with(|| {
            let loaded = text.parse().map(|module: Module| {
                let addresses = (0..module.variables.len() as u64)
                    .map(|index| VARIABLES.wrapping_add(index.wrapping_mul(WINDOW)))
                    .collect();
                Arc::new(Loaded { module, addresses, variables: OnceLock::new() })
            });
            (loaded, FxHashMap::default())
        });
        *numbers.entry(name.into()).or_insert_with(|| {
            let code = module.clone().map_err(|error| error.to_string()).and_then(|loaded| {
                let index = loaded.module.kernels.iter().position(|kernel| kernel.function.name == name);
                let index = index.ok_or("its PTX has no entry point of that name")?;
                Program::new(&loaded.module, index)
                    .map(|program| (loaded, index, program))
                    .map_err(|error| error.to_string())
            });
            entries.push(Arc::new(Entry { name: name.escape_debug().to_string(), code }));
            entries.len() as u64
        })
    }

    pub fn note_skipped(&self) {
        self.has_skipped.store(true, Ordering::Relaxed);
    }

    pub fn launch(
        self: &Arc<Self>,
        number: u64,
        grid: Grid,
        arguments: &[Argument<'_>],
        declared: Declared,
    ) -> Result<Launch> {
        let mut spans: Vec<_> = declared.buffers().map(|(_, buffer)| buffer.span).collect();
        spans.sort_unstable_by_key(|span| (span.memory.bits(), span.start));
        spans.dedup_by(|next, last| {
            overlap(*next, *last).then(|| last.end = last.end.max(next.end)).is_some()
        });
        let Tables { entries, windows, by_start, .. } = &mut *lock(&self.tables);
        let window = |span: Span| {
            let number = *by_start.entry((span.memory, span.start)).or_insert_with(|| {
                windows.push(span.memory);
                windows.len() as u64
            });
            (number % (VARIABLES / WINDOW), span)
        };
        let (windows, entry): (Vec<_>, _) =
            (spans.into_iter().map(window).collect(), entries[number as usize - 1].clone());

        let mut launch = interp::Launch {
            blocks: grid.blocks,
            threads: grid.threads,
            shared_bytes: grid.shared_bytes,
            ..Default::default()
        };
        if let Ok((loaded, index, _)) = &entry.code {
            let (parameters, name) = (&loaded.module.kernels[*index].parameters, &entry.name);
            let refuse = |message| Err(Error::new(Code::InvalidValue, message));
            if parameters.len() != arguments.len() {
                return refuse(format!(
                    "`{name}` takes {} arguments, and the launch passed {}",
                    parameters.len(),
                    arguments.len()
                ));
            }
            for (index, (parameter, argument)) in parameters.iter().zip(arguments).enumerate() {
                let address = declared.arguments[index].as_ref().and_then(|buffer| {
                    let (window, _) = windows.iter().find(|window| overlap(window.1, buffer.span))?;
                    Some(start_of(*window) + buffer.span.start as u64)
                });
                let address = address.unwrap_or(0).to_le_bytes();
                let bytes = if let Argument::Scalar(bytes) = *argument { bytes } else { &address[..] };
                if bytes.len() != parameter.len {
                    return refuse(format!(
                        "argument {index} of `{name}` has {} bytes, and the launch passed {}",
                        parameter.len,
                        bytes.len()
                    ));
                }
                launch.arguments.resize(parameter.offset, 0);
                launch.arguments.extend(bytes);
            }
            launch.variables = loaded.addresses.clone();
        }
        Ok(Launch { modules: self.clone(), entry, launch, declared, windows })
    }
}

fn start_of(window: u64) -> u64 {
    window * WINDOW + WINDOW / 2
}

pub(super) struct Launch {
    modules: Arc<Modules>,
    entry: Arc<Entry>,
    launch: interp::Launch,
    declared: Declared,
    /// Each with the bytes of its arguments.
    windows: Vec<(u64, Span)>,
}

struct Device<'a, 'e> {
    execution: &'a mut Execution<'e>,
    launch: &'a Launch,
    variables: &'a [Place],
}

impl Device<'_, '_> {
    /// The whole allocation or variable that an address is near, and its first address.
    fn whole(&self, address: u64) -> Option<(Place, u64)> {
        if let Some(within) = address.checked_sub(VARIABLES) {
            return Some((*self.variables.get((within / WINDOW) as usize)?, address / WINDOW * WINDOW));
        }
        let memory =
            &self.execution.state.allocations.entry(self.launch.memory(address / WINDOW)?).ok()?.object;
        Some((Place { block: memory.block, offset: 0, len: memory.len }, start_of(address / WINDOW)))
    }

    fn place(&self, address: u64, len: usize) -> Place {
        let (whole, start) = self.whole(address).unwrap_or((Place::default(), address));
        Place { offset: (address - start) as usize, len, ..whole }
    }
}

impl interp::Memory for Device<'_, '_> {
    fn find(&mut self, address: u64) -> Option<Extent> {
        let (whole, start) = self.whole(address)?;
        // Other windows show the same bytes, so only a window's own arguments may be stored whole.
        let own = self.launch.own(address / WINDOW).map_or(0..0, |span| span.start..span.end);
        let parts = [(0..own.start, true), (own.end..whole.len.min(WINDOW as usize / 2), true), (own, false)];
        let extents = parts.map(|(bytes, is_shared)| Extent {
            bytes: start + bytes.start as u64..start + bytes.end as u64,
            is_shared,
        });
        extents.into_iter().find(|extent| extent.bytes.contains(&address))
    }

    fn read(&mut self, address: u64, into: &mut [u8]) {
        self.execution.state.blocks.load(self.place(address, into.len())).copy_to(into);
    }

    fn write(&mut self, address: u64, from: &[u8]) {
        let place = self.place(address, from.len());
        self.execution.state.blocks.store(place, Contents::of(from));
    }
}

impl Launch {
    fn memory(&self, window: u64) -> Option<Id> {
        let earlier = || lock(&self.modules.tables).windows.get((window as usize).checked_sub(1)?).copied();
        self.own(window).map(|span| span.memory).or_else(earlier)
    }

    fn own(&self, window: u64) -> Option<Span> {
        self.windows.iter().find(|own| own.0 == window).map(|own| own.1)
    }

    /// Names the argument of a window that some of its bytes are in, or else are nearest to.
    fn words(&self, breach: Breach, window: u64, bytes: Range<isize>) -> Option<String> {
        let (own, (loaded, kernel, _)) = (self.own(window)?, self.entry.code.as_ref().ok()?);
        let distance =
            |span: Span| bytes.start.abs_diff(bytes.start.clamp(span.start as isize, span.end as isize - 1));
        let near = self.declared.buffers().filter(|(_, buffer)| overlap(buffer.span, own));
        let (index, _) = near.min_by_key(|(_, buffer)| distance(buffer.span))?;
        Some(self.declared.words(
            breach,
            index,
            Some(&loaded.module.kernels[*kernel].function.parameters[index].name),
            bytes,
        ))
    }

    /// The first access that the launch did not declare.
    fn undeclared(&self, accesses: &[Access]) -> Option<String> {
        let of_buffers = accesses.iter().filter(|access| access.first.start < VARIABLES);
        let mut allowed = FxHashMap::default();
        of_buffers.into_iter().find_map(|access| {
            let window = access.first.start / WINDOW;
            let [readable, writable] = &*allowed.entry(window).or_insert_with(|| {
                let (memory, own) = (self.memory(window), self.own(window));
                let is_others = |used| {
                    own.is_some_and(|own| !overlap(own, used))
                        && self.windows.iter().any(|other| overlap(other.1, used))
                };
                [READS, WRITES].map(|modes| {
                    self.declared.bytes(modes, |used| Some(used.memory) == memory && !is_others(used))
                })
            });
            let needs = [
                (Breach::Write, writable, access.touch.writes()),
                (Breach::Read, readable, !matches!(access.touch, Touch::Write | Touch::Post)),
            ];
            needs.into_iter().filter(|need| need.2).find_map(|(breach, declared, _)| {
                let bytes = pieces(access).find_map(|piece| outside(piece, declared).next())?;
                let words = self.words(breach, window, bytes.start as isize..bytes.end as isize);
                let words = words.unwrap_or_else(|| {
                    "follows a stored pointer to bytes that the launch did not declare".into()
                });
                Some(format!("{words}, at {}", access.place))
            })
        })
    }

    /// The first bytes that were to be overwritten, and were not.
    fn unwritten(&self, accesses: &[Access]) -> Option<String> {
        self.windows.iter().find_map(|&(window, own)| {
            let promised = self.declared.bytes(&[Mode::Overwrite], |used| overlap(used, own));
            let stores = accesses.iter().filter(|access| {
                !promised.is_empty() && access.touch.writes() && access.first.start / WINDOW == window
            });
            let written = joined(stores.flat_map(pieces).collect());
            let bytes = promised.iter().find_map(|bytes| outside(bytes.clone(), &written).next())?;
            self.words(Breach::Unwritten, window, bytes.start as isize..bytes.end as isize)
        })
    }

    fn fault(&self, fault: &Fault) -> String {
        let beyond = match fault.cause {
            Cause::OutOfBounds { space: Space::Global, address, len, writes } if address < VARIABLES => {
                let from = address as isize - start_of(address / WINDOW) as isize;
                self.words(
                    if writes { Breach::Write } else { Breach::Read },
                    address / WINDOW,
                    from..from + len as isize,
                )
            }
            _ => None,
        };
        format!(
            "{}, in {} at {}",
            beyond.unwrap_or_else(|| fault.cause.to_string()),
            fault.culprit(),
            fault.place
        )
    }

    fn skip(&self, execution: &mut Execution<'_>, why: &str) {
        static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
        let text = format!("the results of `{}` are not real: {why}", self.entry.name);
        if lock(&SAID).insert(text.clone()) {
            eprintln!("tidelock: warning: {text}");
        }
        self.modules.note_skipped();
        execution.say(Statement::Kernel { ending: Ending::NotExecuted, text: text.into() });
    }
}

/// As bytes of their allocation.
fn pieces(access: &Access) -> impl Iterator<Item = Range<usize>> + use<> {
    let start = start_of(access.first.start / WINDOW);
    access.pieces().map(move |piece| (piece.start - start) as usize..(piece.end - start) as usize)
}

impl Executable for Launch {
    fn run(&self, execution: &mut Execution<'_>) -> std::result::Result<(), String> {
        let outcome = self.entry.code.as_ref().map_err(Clone::clone).and_then(|(loaded, _, program)| {
            let variables = loaded.variables.get_or_init(|| {
                let blocks = &mut execution.state.blocks;
                let define = |(variable, bytes): (&interp::Variable, Vec<u8>)| {
                    let place = Place { block: blocks.add(variable.len, None), offset: 0, len: variable.len };
                    blocks.store(place, Contents::repeat(&[0], place.len));
                    blocks.store(Place { len: bytes.len(), ..place }, Contents::of(&bytes));
                    place
                };
                loaded
                    .module
                    .variables
                    .iter()
                    .zip(interp::initial_values(&loaded.module, &loaded.addresses))
                    .map(define)
                    .collect()
            });
            program
                .run(&self.launch, &mut Device { execution, launch: self, variables })
                .map_err(|error| error.to_string())
        });
        let wrong = outcome.map(|outcome| {
            print!("{}", outcome.output);
            let fault = || outcome.fault.as_ref().map(|fault| self.fault(fault));
            self.undeclared(&outcome.accesses).or_else(fault).or_else(|| self.unwritten(&outcome.accesses))
        });
        match wrong {
            Ok(None) => {}
            Ok(Some(what)) if !self.modules.has_skipped.load(Ordering::Relaxed) => return Err(what),
            Ok(Some(what)) => {
                self.skip(execution, &format!("after a kernel that was not executed, it {what}"))
            }
            Err(why) => self.skip(execution, &why),
        }
        Ok(())
    }
}
