CREATE SCHEMA hr;
CREATE TABLE hr.employee (
    state char(2), number int, name text, salary numeric(9,2), PRIMARY KEY (state, number)
);
CREATE TABLE hr.office (state char(2), number int, city text, PRIMARY KEY (state, number));
