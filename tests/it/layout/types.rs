//! A type has one name and one file, and says what its values mean.

use std::collections::BTreeMap;

use quote::ToTokens;
use regex_lite::Regex;
use syn::visit::{self, Visit};

use super::names::{Names, segments, type_name};
use super::source::{all_files, assert_none, bare_code, product_files};

/// The path of the type in each `impl` block that implements no trait.
#[derive(Default)]
struct InherentImpls(Vec<Vec<String>>);

impl Visit<'_> for InherentImpls {
    fn visit_item_impl(&mut self, block: &syn::ItemImpl) {
        if let (None, syn::Type::Path(subject)) = (&block.trait_, &*block.self_ty) {
            self.0.push(segments(&subject.path));
        }
        visit::visit_item_impl(self, block);
    }
}

#[test]
fn the_methods_of_a_type_are_in_the_file_that_defines_it() {
    let files = product_files();
    let (names, mut strays) = (Names::new(&files), Vec::new());
    for (name, file) in &files {
        let mut impls = InherentImpls::default();
        impls.visit_file(file);
        let subjects = impls.0.iter().flat_map(|path| names.definitions(name, path));
        let foreign = subjects.filter(|subject| subject.file != *name);
        strays.extend(foreign.map(|subject| format!("{name} has methods of {} from {}", subject.name, subject.file)));
    }
    assert_none("these methods are not with their type", strays);
}

#[test]
fn no_two_types_have_the_same_name() {
    let mut homes = BTreeMap::<String, Vec<String>>::new();
    for (name, file) in product_files() {
        for defined in file.items.iter().filter_map(type_name) {
            homes.entry(defined.to_string()).or_default().push(name.clone());
        }
    }
    let clashes = homes.into_iter().filter(|(_, files)| files.len() > 1);
    assert_none("these names have several types", clashes.map(|(name, files)| format!("{name}: {}", files.join(", "))));
}

#[test]
fn no_option_stands_in_for_an_enum_or_a_bool() {
    let unclear = Regex::new(r"\bOption(::)?<(Option<|\(\)>)").unwrap();
    let uses = all_files().into_iter().filter_map(|(name, file)| {
        Some(format!("{name} has {}", unclear.find(&bare_code(file.to_token_stream()))?.as_str()))
    });
    assert_none("these types need an enum with named variants", uses);
}
