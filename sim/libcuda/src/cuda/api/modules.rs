//! Modules and libraries, with their functions and variables.

use std::sync::{Arc, Mutex, OnceLock};

use crate::cuda::abi::{Address, Handle};
use crate::cuda::image::Image;
use crate::cuda::journal::JOURNAL;
use crate::cuda::lock;
use crate::cuda::objects::{Context, Function, Module};
use crate::cuda::process::Cuda;
use crate::cuda::status::{self, NOT_FOUND, Result, answer, not_supported};
use crate::ptx::{Space, Variable};

pub fn read_file(path: &str) -> Result<Image> {
    Image::parse(&std::fs::read(path).map_err(|_| answer(status::FILE_NOT_FOUND))?)
}

impl Cuda {
    pub fn load_module(&self, image: Image) -> Result<Handle> {
        let context = self.current()?;
        self.driver.load(context.device)?;
        Ok(self.load_in(context.handle, image))
    }

    pub fn load_in(&self, context: Handle, image: Image) -> Handle {
        let image = Arc::new(image);
        self.modules.insert(Module {
            context,
            image,
            functions: Mutex::default(),
            variables: Mutex::default(),
        })
    }

    pub fn unload_module(&self, handle: Handle) -> Result {
        let module = self.modules.remove(handle)?;
        lock(&module.functions).values().for_each(|&function| drop(self.functions.remove(function)));
        let addresses = lock(&module.variables).take().unwrap_or_default();
        let variables: Vec<_> =
            addresses.iter().filter_map(|&base| self.allocation_at(base as Address).ok()).collect();
        if let Some(first) = variables.first().filter(|_| JOURNAL.is_recording()) {
            // As for any other free (C35). A device that is lost has nothing left to run.
            let _ = self.driver.drain(first.device);
        }
        variables.iter().try_for_each(|variable| self.release(variable, None))
    }

    pub fn function(&self, handle: Handle, name: String) -> Result<Handle> {
        let module = self.modules.get(handle)?;
        let index = match &*module.image {
            Image::Ptx(module) => module.kernels.iter().position(|kernel| kernel.function.name == name),
            Image::Cubin(kernels) => kernels.iter().position(|kernel| kernel.0 == name),
            Image::Fatbin => Some(0),
        };
        let (index, image, context) = (index.ok_or(answer(NOT_FOUND))?, module.image.clone(), module.context);
        let function = Function {
            name: name.clone(),
            context,
            image,
            module: handle,
            index,
            program: OnceLock::new(),
            attributes: Mutex::default(),
        };
        Ok(*lock(&module.functions).entry(name).or_insert_with(|| self.functions.insert(function)))
    }

    /// The address of each of a module's variables. The first to ask decides which device they are on.
    pub fn variables(&self, module: &Module, context: &Context) -> Result<Arc<[u64]>> {
        let (Image::Ptx(code), mut known) = (&*module.image, lock(&module.variables)) else {
            return Ok(Arc::default());
        };
        if let Some(addresses) = &*known {
            return Ok(addresses.clone());
        }
        let define = |variable: &Variable| {
            let has_address = variable.space != Space::Shared;
            has_address
                .then(|| self.define(context, module.context, &variable.name, variable.len.max(1)))
                .transpose()
        };
        let variables = code.variables.iter().map(define).collect::<Result<Vec<_>>>()?;
        let addresses: Arc<[u64]> =
            variables.iter().map(|found| found.as_ref().map_or(0, |found| found.base as u64)).collect();
        for (variable, bytes) in variables.iter().zip(tidelock_interp::initial_values(code, &addresses)) {
            variable.iter().try_for_each(|variable| self.driver.initialise(variable.memory, &bytes))?;
        }
        Ok(known.insert(addresses).clone())
    }

    /// A variable's address and size.
    pub fn variable(&self, module: Handle, name: String) -> Result<(Address, usize)> {
        let module = self.modules.get(module)?;
        let Image::Ptx(code) = &*module.image else {
            return Err(not_supported("variables of a module with no PTX"));
        };
        let index =
            code.variables.iter().position(|found| found.name == name && found.space != Space::Shared);
        let index = index.ok_or(answer(NOT_FOUND))?;
        Ok((self.variables(&module, &*self.current()?)?[index] as Address, code.variables[index].len))
    }
}
