       01  CARD.
           05  CARD-NO        PIC X(4).
           05  EXPIRES        PIC X(10).
