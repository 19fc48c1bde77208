//! The grammar of filters. It knows no field names.

use muster_proto::limits::FILTER_DEPTH;
use winnow::ascii::multispace0;
use winnow::combinator::{
    alt, cut_err, delimited, fail, not, opt, preceded, repeat, separated, terminated,
};
use winnow::error::{ContextError, StrContext, StrContextValue};
use winnow::prelude::*;
use winnow::token::{none_of, one_of, take, take_till, take_while};

#[derive(Debug)]
pub(super) enum Syntax {
    Or(Vec<Syntax>),
    And(Vec<Syntax>),
    Not(Box<Syntax>),
    /// `any` or `all` of a collection's elements.
    Quantified {
        all: bool,
        collection: Operand,
        names: Vec<String>,
        body: Box<Syntax>,
    },
    Test {
        subject: Operand,
        negated: bool,
        test: Test,
    },
}

#[derive(Debug, Clone)]
pub(super) enum Test {
    Equals(String),
    Contains(String),
    Matches(String),
    IsEmpty,
    IsNil,
}

/// A selector or a value: which one depends on its side of the operator.
#[derive(Debug)]
pub(super) enum Operand {
    Quoted(String),
    /// `Tags.0` or `Meta["a.b"]`, split into its steps.
    Bare(Vec<String>),
}

impl Operand {
    fn into_value(self) -> String {
        match self {
            Self::Quoted(text) => text,
            Self::Bare(steps) => steps.join("."),
        }
    }

    /// A quoted selector is a JSON pointer.
    pub(super) fn into_steps(self) -> Vec<String> {
        let unescaped = |step: &str| step.replace("~1", "/").replace("~0", "~");
        match self {
            Self::Bare(steps) => steps,
            Self::Quoted(text) => match text.strip_prefix('/') {
                Some(pointer) => pointer.split('/').map(unescaped).collect(),
                None => vec![format!("{text:?}")],
            },
        }
    }
}

pub(super) fn parse(text: &str) -> Result<Syntax, String> {
    terminated(|input: &mut &str| disjunction(input, 0), multispace0).parse(text).map_err(|error| {
        let expected = error.inner().context().next().map(ToString::to_string);
        let expected = expected.unwrap_or_else(|| "expected `and`, `or` or the end".into());
        let column = text.get(..error.offset()).map_or(0, |before| before.chars().count()) + 1;
        format!("{expected} at character {column}")
    })
}

type Parsed<T> = ModalResult<T, ContextError>;

fn expected(what: &'static str) -> StrContext {
    StrContext::Expected(StrContextValue::Description(what))
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_-/".contains(c)
}

fn symbol(text: &'static str) -> impl FnMut(&mut &str) -> Parsed<()> {
    move |input| (multispace0, text).void().parse_next(input)
}

fn keyword(word: &'static str) -> impl FnMut(&mut &str) -> Parsed<()> {
    move |input| terminated(symbol(word), not(one_of(is_word))).parse_next(input)
}

fn disjunction(input: &mut &str, depth: usize) -> Parsed<Syntax> {
    let term = |input: &mut &str| term(input, depth);
    let conjunction = separated(1.., cut_err(term), keyword("and")).map(Syntax::And);
    separated(1.., conjunction, keyword("or")).map(Syntax::Or).parse_next(input)
}

fn term(input: &mut &str, depth: usize) -> Parsed<Syntax> {
    if depth > FILTER_DEPTH {
        return cut_err(fail).context(expected("less nesting")).parse_next(input);
    }
    let nested = |open, close, what| {
        let inner = move |input: &mut &str| disjunction(input, depth + 1);
        delimited(symbol(open), inner, cut_err(symbol(close)).context(expected(what)))
    };
    let negation = preceded(keyword("not"), |input: &mut &str| term(input, depth + 1));
    let quantifier = alt((keyword("any").value(false), keyword("all").value(true)));
    let names = separated(1..=2, preceded(multispace0, word), symbol(","));
    let binding = (operand, preceded(keyword("as"), names), nested("{", "}", "`}`"));
    let quantified = (quantifier, cut_err(binding).context(expected("`SELECTOR as NAME { ... }`")));
    alt((
        negation.map(|inner| Syntax::Not(Box::new(inner))),
        nested("(", ")", "`)`"),
        quantified.map(|(all, (collection, names, body))| Syntax::Quantified {
            all,
            collection,
            names,
            body: Box::new(body),
        }),
        cut_err(comparison),
    ))
    .parse_next(input)
}

fn comparison(input: &mut &str) -> Parsed<Syntax> {
    let left = operand.parse_next(input)?;
    let negation = || opt(keyword("not")).map(|found| found.is_some());
    if let Some(negated) = opt(terminated(negation(), keyword("in"))).parse_next(input)? {
        let subject = operand.parse_next(input)?;
        let test = Test::Contains(left.into_value());
        return Ok(Syntax::Test { subject, negated, test });
    }
    let value = || cut_err(operand).map(Operand::into_value);
    let emptiness = alt((keyword("empty").value(Test::IsEmpty), keyword("nil").value(Test::IsNil)));
    let operators = alt((
        (alt((symbol("==").value(false), symbol("!=").value(true))), value().map(Test::Equals)),
        (negation(), preceded(keyword("contains"), value()).map(Test::Contains)),
        (negation(), preceded(keyword("matches"), value()).map(Test::Matches)),
        preceded(keyword("is"), (negation(), emptiness)),
        fail.context(expected("==, !=, in, contains, matches, is empty or is nil")),
    ));
    let (negated, test) = preceded(multispace0, operators).parse_next(input)?;
    Ok(Syntax::Test { subject: left, negated, test })
}

fn word(input: &mut &str) -> Parsed<String> {
    take_while(1.., is_word).map(str::to_owned).parse_next(input)
}

fn operand(input: &mut &str) -> Parsed<Operand> {
    let step = alt((preceded('.', word), delimited(("[", multispace0), string, symbol("]"))));
    let bare =
        (word, repeat(0.., step)).map(|(first, rest): (_, Vec<_>)| [vec![first], rest].concat());
    let nothing = fail.context(expected("a field, or a value in double quotes or backticks"));
    preceded(multispace0, alt((string.map(Operand::Quoted), bare.map(Operand::Bare), nothing)))
        .parse_next(input)
}

/// Raw between backticks, or with Go's escapes between double quotes.
fn string(input: &mut &str) -> Parsed<String> {
    let raw =
        delimited('`', take_till(0.., '`'), cut_err('`').context(expected("a closing backtick")));
    let plain = none_of(['"', '\\']).map(|c: char| c.to_string().into_bytes());
    let pieces = repeat(
        0..,
        alt((plain, preceded('\\', cut_err(escape).context(expected("a valid escape"))))),
    );
    let text = pieces.verify_map(|pieces: Vec<Vec<u8>>| String::from_utf8(pieces.concat()).ok());
    let quoted =
        preceded('"', cut_err(terminated(text, '"')).context(expected("text and a closing quote")));
    alt((raw.map(str::to_owned), quoted)).parse_next(input)
}

fn escape(input: &mut &str) -> Parsed<Vec<u8>> {
    let number = |digits: usize, radix| {
        let all_digits = move |text: &&str| text.chars().all(|c| c.is_digit(radix));
        take(digits).verify(all_digits).try_map(move |text| u32::from_str_radix(text, radix))
    };
    let byte = alt((preceded('x', number(2, 16)), number(3, 8))).try_map(u8::try_from);
    let code_point = alt((preceded('u', number(4, 16)), preceded('U', number(8, 16))));
    let named = take(1usize).verify_map(|name: &str| {
        "abfnrtv\\\"".find(name).map(|at| b"\x07\x08\x0c\n\r\t\x0b\\\""[at])
    });
    alt((
        alt((byte, named)).map(|byte| vec![byte]),
        code_point.verify_map(char::from_u32).map(|c| c.to_string().into_bytes()),
    ))
    .parse_next(input)
}
