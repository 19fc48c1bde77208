//! Resolves a filter's selectors to fields, and checks each operator against its field's type.

use muster_proto::Quoted;
use muster_proto::limits::FILTER_PATTERNS;
use regex_lite::RegexBuilder;

use super::syntax::{Syntax, Test};
use super::{Collection, Condition, Number, Row, Subject, Text, TextTest};

const PATTERN_BYTES: usize = 32 << 10;

/// Returns the condition, and how many patterns it has.
pub(super) fn compile<R: Row>(syntax: Syntax) -> Result<(Condition<R>, usize), String> {
    let mut compiler = Compiler { bound: Vec::new(), patterns: 0 };
    Ok((compiler.condition(syntax)?, compiler.patterns))
}

struct Compiler<R> {
    /// The names that the enclosing `any` or `all` binds.
    bound: Vec<(String, Subject<R>)>,
    patterns: usize,
}

fn negated_if<R>(negated: bool, condition: Condition<R>) -> Condition<R> {
    if negated { Condition::Not(Box::new(condition)) } else { condition }
}

impl<R: Row> Compiler<R> {
    fn condition(&mut self, syntax: Syntax) -> Result<Condition<R>, String> {
        match syntax {
            Syntax::Or(parts) => self.each(parts).map(Condition::Any),
            Syntax::And(parts) => self.each(parts).map(Condition::All),
            Syntax::Not(inner) => Ok(negated_if(true, self.condition(*inner)?)),
            Syntax::Test { subject, negated, test } => {
                Ok(match self.test(&subject.into_steps(), test)? {
                    Condition::ForSome(texts, test, _) => Condition::ForSome(texts, test, !negated),
                    condition => negated_if(negated, condition),
                })
            }
            Syntax::Quantified { all, collection, names, body } => {
                let collection = self.bind(&collection.into_steps(), names)?;
                let body = negated_if(all, self.condition(*body)?);
                self.bound.clear();
                Ok(negated_if(all, Condition::Exists(collection, Box::new(body))))
            }
        }
    }

    fn each(&mut self, parts: Vec<Syntax>) -> Result<Vec<Condition<R>>, String> {
        parts.into_iter().map(|part| self.condition(part)).collect()
    }

    /// One name is a list's value or a map's key. Two are the position or key, then the value.
    fn bind(&mut self, steps: &[String], names: Vec<String>) -> Result<Collection<R>, String> {
        // Nested ones would multiply the work for each row, and can say nothing new.
        if !self.bound.is_empty() {
            return Err("`any` and `all` cannot be nested; join them with `and` or `or`".into());
        }
        let Subject::Collection(collection) = self.subject(steps)? else {
            return Err(format!(
                "`any` and `all` take a list or a map, such as Tags or Meta, not {}",
                Quoted(&steps.join("."))
            ));
        };
        let value = Subject::Text(Text::ElementValue);
        let meanings = match collection {
            Collection::List(_) if names.len() == 1 => vec![value],
            Collection::List(_) => vec![Subject::Number(Number::ElementPosition), value],
            Collection::Map(_) => vec![Subject::Text(Text::ElementKey), value],
        };
        self.bound = names.into_iter().zip(meanings).collect();
        Ok(collection)
    }

    fn subject(&self, steps: &[String]) -> Result<Subject<R>, String> {
        // The name of a field may have several steps, as `Service.Meta` has.
        let named = |steps: &[String]| {
            let bound = self.bound.iter().map(|(name, subject)| (name.as_str(), subject.clone()));
            bound
                .chain(R::FIELDS.iter().cloned())
                .find(|(known, _)| known.split('.').eq(steps))
                .map(|(_, subject)| subject)
        };
        let found = named(steps).or_else(|| {
            let (last, before) = steps.split_last()?;
            Some(Subject::Text(match named(before)? {
                Subject::Collection(Collection::List(list)) => {
                    Text::InList(list, last.parse().ok()?)
                }
                Subject::Collection(Collection::Map(map)) => Text::InMap(map, last.clone()),
                _ => return None,
            }))
        });
        found.ok_or_else(|| {
            let fields = R::FIELDS.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
            format!("{} is not a field; the fields are {fields}", Quoted(&steps.join(".")))
        })
    }

    fn test(&mut self, steps: &[String], test: Test) -> Result<Condition<R>, String> {
        let name = steps.join(".");
        let name = Quoted(&name);
        match (self.subject(steps)?, test) {
            (Subject::Text(text), test) => Ok(Condition::Text(text, self.text_test(test)?)),
            (Subject::Each(texts), test) => {
                Ok(Condition::ForSome(texts, self.text_test(test)?, true))
            }
            (Subject::Number(number), Test::Equals(value)) => match value.parse() {
                Ok(value) => Ok(Condition::Number(number, value)),
                Err(_) => Err(format!("{name} is a whole number, and {} is not", Quoted(&value))),
            },
            (Subject::Number(_), _) => Err(format!("{name} is a number, and takes only == and !=")),
            (Subject::Collection(of), Test::Contains(value)) => Ok(Condition::Has(of, value)),
            (Subject::Collection(of), Test::IsEmpty | Test::IsNil) => Ok(Condition::IsEmpty(of)),
            (Subject::Collection(_), _) => Err(format!(
                "{name} is a collection; use `in`, `contains`, `is empty`, `any` or `all`"
            )),
        }
    }

    fn text_test(&mut self, test: Test) -> Result<TextTest, String> {
        Ok(match test {
            Test::Equals(value) => TextTest::Equals(value),
            Test::Contains(part) => TextTest::Contains(part),
            Test::IsEmpty => TextTest::IsEmpty,
            Test::IsNil => TextTest::IsAbsent,
            Test::Matches(_) if self.patterns == FILTER_PATTERNS => {
                return Err(format!("has more than {FILTER_PATTERNS} patterns"));
            }
            Test::Matches(pattern) => {
                self.patterns += 1;
                let built = RegexBuilder::new(&pattern).size_limit(PATTERN_BYTES).build();
                TextTest::Matches(built.map_err(|error| {
                    format!("the pattern {} is not usable: {error}", Quoted(&pattern))
                })?)
            }
        })
    }
}
