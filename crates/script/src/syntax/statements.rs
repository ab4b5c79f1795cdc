//! Parses statements and expressions.

use waybill_core::{Decimal, Diagnostic, Located};

use super::parser::{Parsed, Parser};
use super::scanner::Token;
use super::{Block, Expression, Literal, Name, Operator, Reference, Statement, Term};

/// Binary operators by precedence, loosest first. `NOT` binds between `AND` and the comparisons.
const OPERATORS: [&[(&str, Operator)]; 5] = [
    &[("OR", Operator::Or)],
    &[("AND", Operator::And)],
    &[
        ("=", Operator::Compare([false, true, false])),
        ("<>", Operator::Compare([true, false, true])),
        ("!=", Operator::Compare([true, false, true])),
        ("<", Operator::Compare([true, false, false])),
        ("<=", Operator::Compare([true, true, false])),
        (">", Operator::Compare([false, false, true])),
        (">=", Operator::Compare([false, true, true])),
    ],
    &[("+", Operator::Arithmetic("ADD")), ("-", Operator::Arithmetic("SUBTRACT"))],
    &[("*", Operator::Arithmetic("MULTIPLY")), ("/", Operator::Arithmetic("DIVIDE"))],
];
/// The index of the comparisons in `OPERATORS`.
const COMPARISONS: usize = 2;
/// The most operands in a row of comparisons or arithmetic at one level of precedence.
const MAX_CHAIN: usize = 64;

impl Parser<'_> {
    pub fn block(&mut self) -> Parsed<Block> {
        let open = self.span();
        self.nested(|parser| {
            parser.expect("{")?;
            let block = parser.statements();
            if !parser.skip("}") {
                parser
                    .diagnostics
                    .push(Diagnostic::error("this `{` is not closed").at(&open).fix("add `}`"));
            }
            Ok(block)
        })
    }

    fn ends_statements(&self) -> bool {
        self.token == Token::End
            || self.is_any(&["}", "FROM"])
            || (self.is_any(&["CREATE", "PROCESS"]) && self.starts_a_line())
    }

    pub fn statements(&mut self) -> Block {
        let mut block = Block::new();
        while !self.ends_statements() {
            if self.skip(";") || self.skip(",") {
                continue;
            }
            let start = self.span();
            match self.statement() {
                Ok(statement) => block.push(statement),
                Err(diagnostic) => {
                    self.diagnostics.push(diagnostic);
                    self.recover(self.span().bytes == start.bytes);
                }
            }
        }
        block
    }

    /// Recovers from an error by skipping the rest of the line, and any block that opens on it.
    /// With `must_move`, skips at least one token.
    fn recover(&mut self, mut must_move: bool) {
        let mut depth = 0usize;
        while self.token != Token::End {
            let continues = self.is_any(&["{", "ELSE", "WHEN", "OTHERWISE"]);
            if depth == 0
                && !must_move
                && (self.ends_statements() || self.is(";") || (self.starts_a_line() && !continues))
            {
                return;
            }
            depth = (depth + usize::from(self.is("{"))).saturating_sub(self.is("}").into());
            must_move = false;
            self.advance();
        }
    }

    fn statement(&mut self) -> Parsed<Statement> {
        if self.skip("IF") {
            return self.conditional();
        } else if self.skip("WHERE") {
            let branches = vec![(self.expression()?, self.block()?)];
            return Ok(Statement::Conditional { subject: None, branches, otherwise: Block::new() });
        } else if self.skip("CASE") {
            return self.case();
        } else if self.skip("FOR") {
            let variable = self.name("a variable")?;
            self.expect("=")?;
            let first = self.expression()?;
            self.expect("TO")?;
            return Ok(Statement::For {
                variable,
                first,
                last: self.expression()?,
                body: self.block()?,
            });
        }
        let name = self.name("a statement")?;
        if self.is("(") {
            return Ok(Statement::Call(name, self.arguments()?));
        }
        let reference = self.reference(name)?;
        if !self.skip("=") {
            let word = &reference.name;
            return Err(word
                .error(format!("expected `=` or `(` after `{}`", word.value))
                .fix("if this is the rest of a comment, start its line with `--`"));
        }
        Ok(Statement::Assign(reference, self.expression()?))
    }

    /// Skips one `;` or `,`, if there is one.
    fn skip_separator(&mut self) {
        if !self.skip(";") {
            self.skip(",");
        }
    }

    fn conditional(&mut self) -> Parsed<Statement> {
        let mut branches = Vec::new();
        let mut otherwise = Block::new();
        loop {
            let condition = self.expression()?;
            self.skip(",");
            branches.push((condition, self.block()?));
            self.skip_separator();
            if !self.skip("ELSE") {
                break;
            } else if !self.skip("IF") {
                otherwise = self.block()?;
                break;
            }
        }
        Ok(Statement::Conditional { subject: None, branches, otherwise })
    }

    fn case(&mut self) -> Parsed<Statement> {
        let subject = if self.is("WHEN") { None } else { Some(self.expression()?) };
        let mut branches = Vec::new();
        while branches.is_empty() || self.is("WHEN") {
            self.expect("WHEN")?;
            branches.push((self.expression()?, self.block()?));
            self.skip_separator();
        }
        let otherwise = if self.skip("OTHERWISE") { self.block()? } else { Block::new() };
        Ok(Statement::Conditional { subject, branches, otherwise })
    }

    fn arguments(&mut self) -> Parsed<Vec<Expression>> {
        self.expect("(")?;
        let arguments = if self.is(")") { Vec::new() } else { self.list(Self::expression)? };
        self.close(")").map(|()| arguments)
    }

    fn close(&mut self, symbol: &str) -> Parsed<()> {
        match self.expect(symbol) {
            Err(_) if self.starts_a_line() => {
                Err(Diagnostic::error(format!("expected `{symbol}` after this")).at(&self.previous))
            }
            other => other,
        }
    }

    /// Parses the rest of a reference that starts with `name`.
    pub fn reference(&mut self, mut name: Name) -> Parsed<Reference> {
        let (mut qualifiers, mut subscripts) = (Vec::new(), Vec::new());
        loop {
            if self.skip(".") {
                qualifiers.push(std::mem::replace(&mut name, self.name("a field's name")?));
            } else if self.skip("[") {
                subscripts.extend(self.list(Self::expression)?);
                self.close("]")?;
            } else {
                let is_before = self.skip("@");
                if is_before {
                    self.expect("BEFORE")?;
                }
                return Ok(Reference { qualifiers, name, subscripts, is_before });
            }
        }
    }

    fn expression(&mut self) -> Parsed<Expression> {
        self.nested(|parser| parser.operation(0))
    }

    fn operation(&mut self, level: usize) -> Parsed<Expression> {
        let start = self.span();
        let Some(operators) = OPERATORS.get(level) else { return self.operand() };
        if level == COMPARISONS && self.skip("NOT") {
            let negated = self.nested(|parser| parser.operation(level))?;
            return Ok(Located { value: Term::Not(negated).into(), span: self.since(&start) });
        }
        let mut operands = vec![self.operation(level + 1)?];
        let mut between = Vec::new();
        while let Some(&(_, operator)) = operators.iter().find(|(symbol, _)| self.is(symbol)) {
            self.advance();
            between.push(operator);
            operands.push(self.operation(level + 1)?);
        }
        let join = |operator, left: Expression, right| Located {
            value: Term::Binary(operator, left, right).into(),
            span: self.since(&start),
        };
        // Long chains of `OR` or `AND` are common, so they become a balanced tree, which is
        // shallow.
        while level < COMPARISONS && operands.len() > 1 {
            let mut rest = std::mem::take(&mut operands).into_iter();
            while let Some(left) = rest.next() {
                operands.push(match rest.next() {
                    Some(right) => join(operators[0].1, left, right),
                    None => left,
                });
            }
        }
        if operands.len() > MAX_CHAIN {
            let message = format!("this passes the limit of {MAX_CHAIN} operands in a row");
            return Err(Diagnostic::error(message)
                .at(&start)
                .fix("use a variable for a part of it"));
        }
        let first = operands.remove(0);
        Ok(between
            .into_iter()
            .zip(operands)
            .fold(first, |left, (operator, right)| join(operator, left, right)))
    }

    fn operand(&mut self) -> Parsed<Expression> {
        let start = self.span();
        let term = match self.token.clone() {
            Token::Literal(literal) => Term::Literal(self.take(literal).value),
            Token::Symbol("(") => {
                self.advance();
                return self.expression().and_then(|inner| self.close(")").map(|()| inner));
            }
            Token::Symbol("-") => {
                let zero = self.take(Box::new(Term::Literal(Literal::Number(Decimal::default()))));
                Term::Binary(Operator::Arithmetic("SUBTRACT"), zero, self.nested(Self::operand)?)
            }
            _ => match self.name("a value")? {
                name if self.is("(") => Term::Call(name, self.arguments()?),
                name => Term::Reference(self.reference(name)?),
            },
        };
        Ok(Located { value: term.into(), span: self.since(&start) })
    }
}
