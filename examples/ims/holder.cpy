       01  HOLDER.
           05  HOLDER-ID      PIC 9(6).
           05  BRANCH         PIC X(9).
           05  CREDIT-LIMIT   PIC S9(7)V99 COMP-3.
