//! The PTX that a runtime has loaded on the simulator, and the addresses that its kernels see.
//!
//! Buffers lie side by side in a pool, so a kernel that ran off one would land in the next. Each group of arguments that
//! overlap therefore sees its allocation through a *window* of addresses of its own.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;
use tidelock::backend::{Parameter, Takes};
use tidelock_interp::{Error, Module, Program, Variable, initial_values};

use crate::driver::bytes::{Blocks, Contents, Place};
use crate::driver::handles::Id;
use crate::driver::{Memory, Span};

/// An allocation starts in the middle of a window. So does each variable, in the windows from `VARIABLES` on.
pub(super) const WINDOW: u64 = 1 << 41;
pub(super) const VARIABLES: u64 = 1 << 21;

pub(super) fn start_of(window: u64) -> u64 {
    window.wrapping_mul(WINDOW) + WINDOW / 2
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One module on one device.
pub(super) struct Loaded {
    pub module: Module,
    /// Each variable's address and place, and their bytes.
    pub addresses: Arc<[u64]>,
    pub places: Vec<Place>,
    pub blocks: Mutex<Blocks>,
}

impl Loaded {
    fn new(module: Module) -> Arc<Self> {
        let addresses: Arc<[u64]> = (VARIABLES..).take(module.variables.len()).map(start_of).collect();
        let mut blocks = Blocks::new();
        let define = |(variable, bytes): (&Variable, Vec<u8>)| {
            let place = Place { block: blocks.add(variable.len, None), offset: 0, len: variable.len };
            blocks.store(place, Contents::repeat(&[0], place.len));
            blocks.store(Place { len: bytes.len(), ..place }, Contents::of(&bytes));
            place
        };
        let places = module.variables.iter().zip(initial_values(&module, &addresses)).map(define).collect();
        Arc::new(Self { module, addresses, places, blocks: Mutex::new(blocks) })
    }
}

pub(super) struct Code {
    pub loaded: Arc<Loaded>,
    /// Its place in the module.
    pub index: usize,
    pub program: Program,
}

pub(super) struct Entry {
    pub name: String,
    /// Or why it cannot be executed.
    pub code: Result<Code, String>,
}

/// A module, and the numbers of its kernels.
type Source = (Result<Arc<Loaded>, Error>, FxHashMap<String, u64>);

#[derive(Default)]
struct Tables {
    /// By device and text.
    sources: FxHashMap<(u32, String), Source>,
    entries: Vec<Arc<Entry>>,
    /// From 1 on. A pointer that a kernel has stored stays good for later ones.
    windows: Vec<Memory>,
    by_start: FxHashMap<(Id, usize), u64>,
}

#[derive(Default)]
pub(super) struct Modules {
    tables: Mutex<Tables>,
    /// Some kernel has left bytes unwritten, so a later one may go wrong through no fault of its own.
    pub has_skipped: AtomicBool,
}

impl std::fmt::Debug for Modules {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Modules").finish_non_exhaustive()
    }
}

impl Modules {
    /// A number above zero for the kernel.
    pub fn load(&self, device: u32, text: &str, name: &str) -> u64 {
        let Tables { sources, entries, .. } = &mut *lock(&self.tables);
        let (module, numbers) = sources
            .entry((device, text.into()))
            .or_insert_with(|| (text.parse().map(Loaded::new), FxHashMap::default()));
        *numbers.entry(name.into()).or_insert_with(|| {
            let code = module.clone().map_err(|error| error.to_string()).and_then(|loaded| {
                let index = loaded.module.kernels.iter().position(|kernel| kernel.function.name == name);
                let index = index.ok_or("its PTX has no entry point of that name")?;
                let program = Program::new(&loaded.module, index).map_err(|error| error.to_string())?;
                Ok(Code { loaded, index, program })
            });
            entries.push(Arc::new(Entry { name: name.escape_debug().to_string(), code }));
            entries.len() as u64
        })
    }

    pub fn entry(&self, number: u64) -> Option<Arc<Entry>> {
        lock(&self.tables).entries.get((number as usize).checked_sub(1)?).cloned()
    }

    /// Only their sizes. What a kernel does with them is seen when it runs.
    pub fn parameters(&self, number: u64) -> Option<Vec<Parameter>> {
        let entry = self.entry(number)?;
        let Code { loaded, index, .. } = entry.code.as_ref().ok()?;
        let parameter = |&Variable { ref name, len, .. }: &Variable| {
            Parameter::new(name, if len == 8 { Takes::EightBytes } else { Takes::Value(Some(len)) })
        };
        Some(loaded.module.kernels[*index].function.parameters.iter().map(parameter).collect())
    }

    /// The window for arguments that begin where `span` does, in an allocation of `len` bytes.
    pub fn window(&self, span: Span, len: usize) -> u64 {
        let Tables { windows, by_start, .. } = &mut *lock(&self.tables);
        let number = by_start.entry((span.memory, span.start)).or_insert_with(|| {
            windows.push(Memory { id: span.memory, len });
            windows.len() as u64
        });
        *number % VARIABLES
    }

    pub fn memory(&self, window: u64) -> Option<Memory> {
        lock(&self.tables).windows.get((window as usize).checked_sub(1)?).copied()
    }
}
