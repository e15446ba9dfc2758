       01  PAYMENT.
           05  PAYMENT-ID      PIC S9(9) BINARY.
           05  AMOUNT          PIC S9(11)V99 COMP-3.
           05  ACCOUNT         PIC X(22).
           05  PAYEE           PIC X(35).
           05  BOOKED          PIC 9(8).
           05  CCY             PIC X(3).
           05  REMITTANCE      PIC X(45).
           05  FILLER          PIC X(26).
