//! Finds the file that defines what a path names, through any number of imports and re-exports.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::{Spacing, TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Ident, Item, UseTree, Visibility};

use super::source::Files;

/// The segments of a path. The path of a module starts with `crate`.
type Path = Vec<String>;

/// What one file defines, imports and mentions. An inline module counts as part of its file.
#[derive(Default)]
struct Scope {
    file: String,
    definitions: BTreeSet<String>,
    /// The name that each `use` introduces, and its path. The name of a glob is `*`.
    imports: Vec<(String, Path)>,
    /// The paths in the code and in private imports. A re-export alone does not use what it names.
    mentions: BTreeSet<Path>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Definition {
    pub file: String,
    pub name: String,
}

enum Target {
    Module(Path),
    Item(Definition),
}

/// The scope of each module.
pub struct Names(BTreeMap<Path, Scope>);

/// Imports are followed this far at most, because globs may refer to each other.
const LONGEST_CHAIN: usize = 8;

impl Names {
    pub fn new(files: &Files) -> Names {
        let scope = |(name, file): (&String, &syn::File)| {
            let mut scope = Scope { file: name.clone(), ..Scope::default() };
            scope.visit_file(file);
            (module_of(name), scope)
        };
        Names(files.iter().map(scope).collect())
    }

    /// What `file` uses from the other files.
    pub fn used_by(&self, file: &str) -> BTreeSet<Definition> {
        let mentions = self.0[&module_of(file)].mentions.iter();
        mentions.flat_map(|path| self.definitions(file, path)).filter(|found| found.file != file).collect()
    }

    /// What `path` names when it is written in `file`. This is empty for local variables and for other crates.
    pub fn definitions(&self, file: &str, path: &[String]) -> Vec<Definition> {
        let item = |target| match target {
            Target::Item(definition) => Some(definition),
            Target::Module(_) => None,
        };
        self.resolve(&module_of(file), path, 0).into_iter().filter_map(item).collect()
    }

    fn resolve(&self, module: &[String], path: &[String], depth: usize) -> Vec<Target> {
        let Some((first, rest)) = path.split_first() else { return vec![Target::Module(module.to_vec())] };
        let follow = |target| match target {
            Target::Module(inner) => self.resolve(&inner, rest, depth),
            // A path can go on after a type, but not after a function that has the same name as a module.
            Target::Item(item) if rest.is_empty() || item.name.starts_with(char::is_uppercase) => {
                vec![Target::Item(item)]
            }
            Target::Item(_) => Vec::new(),
        };
        self.look_up(module, first, depth).into_iter().flat_map(follow).collect()
    }

    /// A name can have several meanings in one module, such as a child module and a function.
    fn look_up(&self, module: &[String], name: &str, depth: usize) -> Vec<Target> {
        let Some(scope) = self.0.get(module).filter(|_| depth < LONGEST_CHAIN) else { return Vec::new() };
        match name {
            "crate" => return vec![Target::Module(module[..1].to_vec())],
            "super" => return vec![Target::Module(module[..module.len() - 1].to_vec())],
            "self" => return vec![Target::Module(module.to_vec())],
            _ => {}
        }
        let mut found = Vec::new();
        let child = [module, &[name.to_owned()]].concat();
        if self.0.contains_key(&child) {
            found.push(Target::Module(child));
        }
        if scope.definitions.contains(name) {
            found.push(Target::Item(Definition { file: scope.file.clone(), name: name.to_owned() }));
        }
        let imported_as = |wanted| scope.imports.iter().filter(move |(name, _)| name == wanted).map(|(_, path)| path);
        found.extend(imported_as(name).flat_map(|path| self.resolve(module, path, depth + 1)));
        if found.is_empty() {
            for glob in imported_as("*").flat_map(|path| self.resolve(module, path, depth + 1)) {
                if let Target::Module(other) = glob {
                    found.extend(self.look_up(&other, name, depth + 1));
                }
            }
        }
        found
    }
}

fn module_of(file: &str) -> Path {
    let segments = file.trim_end_matches(".rs").split('/').filter(|_| file != "lib.rs");
    ["crate"].into_iter().chain(segments).map(String::from).collect()
}

pub fn segments(path: &syn::Path) -> Path {
    let root = path.leading_colon.map(|_| "::".to_owned());
    root.into_iter().chain(path.segments.iter().map(|segment| segment.ident.to_string())).collect()
}

/// The name that `item` gives to a type or a trait.
pub fn type_name(item: &Item) -> Option<&Ident> {
    match item {
        Item::Enum(item) => Some(&item.ident),
        Item::Struct(item) => Some(&item.ident),
        Item::Trait(item) => Some(&item.ident),
        Item::Type(item) => Some(&item.ident),
        Item::Union(item) => Some(&item.ident),
        _ => None,
    }
}

/// Each name that a `use` introduces, with its whole path.
pub fn imports(item: &syn::ItemUse) -> Vec<(String, Path)> {
    fn flatten(prefix: &[String], tree: &UseTree) -> Vec<(String, Path)> {
        let extended = |last: &Ident| [prefix, &[last.to_string()]].concat();
        match tree {
            UseTree::Path(step) => flatten(&extended(&step.ident), &step.tree),
            UseTree::Name(leaf) if leaf.ident == "self" => vec![(prefix[prefix.len() - 1].clone(), prefix.to_vec())],
            UseTree::Name(leaf) => vec![(leaf.ident.to_string(), extended(&leaf.ident))],
            UseTree::Rename(leaf) => vec![(leaf.rename.to_string(), extended(&leaf.ident))],
            UseTree::Glob(_) => vec![("*".to_owned(), prefix.to_vec())],
            UseTree::Group(group) => group.items.iter().flat_map(|tree| flatten(prefix, tree)).collect(),
        }
    }
    flatten(&Vec::from_iter(item.leading_colon.map(|_| "::".to_owned())), &item.tree)
}

impl Scope {
    /// The arguments of a macro are not parsed, so each run of words joined by `::` is taken for a path.
    fn scan_macro(&mut self, tokens: TokenStream) {
        let (mut path, mut joined, mut is_member) = (Path::new(), false, false);
        for token in tokens {
            match &token {
                TokenTree::Ident(word) if joined => path.push(word.to_string()),
                TokenTree::Ident(word) if !is_member => {
                    self.mentions.insert(std::mem::replace(&mut path, vec![word.to_string()]));
                }
                TokenTree::Group(group) => self.scan_macro(group.stream()),
                _ => {}
            }
            let mark = if let TokenTree::Punct(mark) = &token { Some((mark.as_char(), mark.spacing())) } else { None };
            joined = mark == Some((':', Spacing::Joint)) || (joined && matches!(mark, Some((':', _))));
            is_member = mark == Some(('.', Spacing::Alone));
        }
        self.mentions.insert(path);
    }
}

impl Visit<'_> for Scope {
    fn visit_item(&mut self, item: &Item) {
        let name = match item {
            Item::Const(item) => Some(&item.ident),
            Item::Fn(item) => Some(&item.sig.ident),
            Item::Macro(item) => item.ident.as_ref(),
            Item::Static(item) => Some(&item.ident),
            other => type_name(other),
        };
        self.definitions.extend(name.map(Ident::to_string));
        visit::visit_item(self, item);
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        let imports = imports(item);
        if matches!(item.vis, Visibility::Inherited) {
            self.mentions.extend(imports.iter().map(|(_, path)| path.clone()));
        }
        self.imports.extend(imports);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.mentions.insert(segments(path));
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.scan_macro(call.tokens.clone());
        visit::visit_macro(self, call);
    }
}
