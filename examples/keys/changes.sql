BEGIN;
INSERT INTO hr.office VALUES ('NY', 7, 'Albany');
INSERT INTO hr.employee VALUES ('NY', 42, 'Employee 42', 5200);
COMMIT;
DELETE FROM hr.office;
