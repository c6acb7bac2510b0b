//! The interpreter, through its own interface.

mod accesses;
mod endings;
mod families;

use tidelock_interp::{Error, Extent, Launch, Memory, Module, Outcome, Program, initial_values};

/// Allocation `n` starts at `address(n)`.
struct Allocations(Vec<Vec<u8>>);

const fn address(allocation: usize) -> u64 {
    (allocation as u64 + 1) << 32
}

impl Allocations {
    fn at(&mut self, address: u64, len: usize) -> &mut [u8] {
        &mut self.0[(address >> 32) as usize - 1][address as u32 as usize..][..len]
    }

    fn words(&self, allocation: usize) -> Vec<u32> {
        self.0[allocation].as_chunks().0.iter().copied().map(u32::from_le_bytes).collect()
    }
}

impl Memory for Allocations {
    fn find(&mut self, at: u64) -> Option<Extent> {
        let allocation = ((at >> 32) as usize).checked_sub(1)?;
        let len = self.0.get(allocation)?.len() as u64;
        Some(Extent { bytes: address(allocation)..address(allocation) + len, is_shared: false })
    }

    fn read(&mut self, address: u64, into: &mut [u8]) {
        into.copy_from_slice(self.at(address, into.len()));
    }

    fn write(&mut self, address: u64, from: &[u8]) {
        self.at(address, from.len()).copy_from_slice(from);
    }
}

/// Runs a kernel that takes the address of each allocation. The module's variables are added to those.
fn run(module: &Module, name: &str, mut launch: Launch, memory: &mut Allocations) -> Result<Outcome, Error> {
    launch.arguments = (0..memory.0.len()).flat_map(|allocation| address(allocation).to_le_bytes()).collect();
    launch.variables = (memory.0.len()..).take(module.variables.len()).map(address).collect();
    for (variable, mut bytes) in module.variables.iter().zip(initial_values(module, &launch.variables)) {
        bytes.resize(variable.len, 0);
        memory.0.push(bytes);
    }
    let index = module.kernels.iter().position(|kernel| kernel.function.name == name).unwrap();
    Program::new(module, index)?.run(&launch, memory)
}

fn grid(blocks: u32, threads: u32) -> Launch {
    Launch { blocks: [blocks, 1, 1], threads: [threads, 1, 1], ..Launch::default() }
}

/// Runs `body`, which starts on line 2, over `len` zero bytes at `%p`. The thread's index is `%i`, and its word is at `%own`.
fn run_body(top: &str, body: &str, launch: Launch, len: usize) -> (Result<Outcome, Error>, Vec<u32>) {
    let text = format!(
        ".version 8.0 {top} .entry k(.param .u64 p) {{ .reg .b64 %p, %own, %d<4>; .reg .b32 %i, %r<4>; .reg .pred %q; \
         ld.param.u64 %p, [p]; mov.u32 %r0, %ctaid.x; mov.u32 %r1, %ntid.x; mov.u32 %i, %tid.x; \
         mad.lo.u32 %i, %r0, %r1, %i; mad.wide.u32 %own, %i, 4, %p;\n{body} }}"
    );
    let mut memory = Allocations(vec![vec![0; len]]);
    (text.parse().and_then(|module| run(&module, "k", launch, &mut memory)), memory.words(0))
}
