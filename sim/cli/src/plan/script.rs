//! What was submitted to the engine, already in the names that the plan will use.

use std::collections::{HashMap, VecDeque};

use tidelock_sim::program::{Name, Names, Statement};

/// The number of the engine's stream that stands for the host. Its waits become the host's.
pub const HOST: usize = 0;

/// One operation.
pub struct ScriptLine {
    pub statement: Statement,
    /// The declarations of the views that it names.
    pub views: Vec<usize>,
    /// How many declarations came before it.
    pub declared: usize,
}

pub struct ScriptStream {
    pub name: Name,
    pub device: u32,
    pub steps: VecDeque<ScriptLine>,
}

pub struct Script {
    pub names: Names,
    /// Views, timelines and collectives.
    pub declarations: Vec<Statement>,
    /// The engine's streams, in the order made.
    pub streams: Vec<ScriptStream>,
    /// For each of the driver's allocations: its name, and whether it stands for host memory.
    pub memory: HashMap<Name, (Name, bool)>,
    /// The program's names that the plan uses already, and whether for views.
    taken: HashMap<Name, bool>,
    suffixes: HashMap<String, u32>,
}

impl Script {
    pub fn new(names: &Names) -> Self {
        Self {
            names: names.clone(),
            declarations: Vec::new(),
            streams: Vec::new(),
            memory: HashMap::new(),
            taken: HashMap::new(),
            suffixes: HashMap::new(),
        }
    }

    /// A name that the program does not have.
    pub fn fresh(&mut self, stem: &str) -> Name {
        let stem: String = stem.chars().take(100).collect();
        let suffix = self.suffixes.entry(stem.clone()).or_default();
        loop {
            *suffix += 1;
            let text = if *suffix == 1 { stem.clone() } else { format!("{stem}.{suffix}") };
            if self.names.get(&text).is_none() {
                return self.names.intern(&text);
            }
        }
    }

    /// The plan's name for something that the program declares. Only views may share one, since the
    /// engine can still be using an object when the program gives its name to another.
    pub fn claim(&mut self, name: Name, is_view: bool) -> Name {
        match self.taken.get(&name) {
            Some(&was_view) if !(was_view && is_view) => {
                let stem = self.names[name].to_owned();
                self.fresh(&stem)
            }
            _ => {
                self.taken.insert(name, is_view);
                name
            }
        }
    }

    pub fn memory_name(&mut self, heard: Name, is_host: bool) -> (Name, bool) {
        if !self.memory.contains_key(&heard) {
            let name = self.fresh(if is_host { "host_pool" } else { "pool" });
            self.memory.insert(heard, (name, is_host));
        }
        self.memory[&heard]
    }
}
