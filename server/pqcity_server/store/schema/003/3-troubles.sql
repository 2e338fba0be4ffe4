-- What is wrong, and what was

CREATE TABLE report (  -- troubles of the server that only one of its parts can see
    kind TEXT NOT NULL,
    subject TEXT NOT NULL,
    cause TEXT NOT NULL,
    since {real} NOT NULL,
    until {real},  -- NULL if it lasts until its part withdraws it
    PRIMARY KEY (kind, subject)
);
