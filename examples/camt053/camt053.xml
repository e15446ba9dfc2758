<?xml version="1.0" encoding="UTF-8"?>
<!-- A made-up message with the statements of two accounts. -->
<Document xmlns="urn:iso:std:iso:20022:tech:xsd:camt.053.001.02">
  <BkToCstmrStmt>
    <GrpHdr><MsgId>EXAMPLE-20260413</MsgId><CreDtTm>2026-04-13T22:05:00+02:00</CreDtTm></GrpHdr>
    <Stmt>
      <Id>EUR-0071</Id>
      <CreDtTm>2026-04-13T22:05:00+02:00</CreDtTm>
      <Acct><Id><IBAN>DE00000000000000000417</IBAN></Id><Ccy>EUR</Ccy></Acct>
      <Bal>
        <Tp><CdOrPrtry><Cd>OPBD</Cd></CdOrPrtry></Tp>
        <Amt Ccy="EUR">1000.00</Amt>
        <CdtDbtInd>CRDT</CdtDbtInd>
        <Dt><Dt>2026-04-12</Dt></Dt>
      </Bal>
      <Bal>
        <Tp><CdOrPrtry><Cd>CLBD</Cd></CdOrPrtry></Tp>
        <Amt Ccy="EUR">1925.60</Amt>
        <CdtDbtInd>CRDT</CdtDbtInd>
        <Dt><Dt>2026-04-13</Dt></Dt>
      </Bal>
      <Ntry>
        <Amt Ccy="EUR">1250.50</Amt>
        <CdtDbtInd>CRDT</CdtDbtInd>
        <Sts>BOOK</Sts>
        <BookgDt><Dt>2026-04-13</Dt></BookgDt>
        <ValDt><Dt>2026-04-13</Dt></ValDt>
        <AcctSvcrRef>0000901</AcctSvcrRef>
        <BkTxCd><Prtry><Cd>TRANSFER</Cd></Prtry></BkTxCd>
        <NtryDtls>
          <TxDtls>
            <RltdPties><Dbtr><Nm>Example Bäckerei &amp; Café</Nm></Dbtr></RltdPties>
            <RmtInf><Ustrd>Invoice 2026-114</Ustrd><Ustrd>less 2% discount</Ustrd></RmtInf>
          </TxDtls>
        </NtryDtls>
      </Ntry>
      <Ntry>
        <Amt Ccy="EUR">320.00</Amt>
        <CdtDbtInd>DBIT</CdtDbtInd>
        <Sts>BOOK</Sts>
        <BookgDt><Dt>2026-04-13</Dt></BookgDt>
        <ValDt><Dt>2026-04-13</Dt></ValDt>
        <AcctSvcrRef>0000902</AcctSvcrRef>
        <BkTxCd><Prtry><Cd>BATCH</Cd></Prtry></BkTxCd>
        <NtryDtls>
          <TxDtls>
            <RltdPties><Cdtr><Nm>Example Power</Nm></Cdtr></RltdPties>
            <RmtInf><Ustrd>April</Ustrd></RmtInf>
          </TxDtls>
          <TxDtls>
            <RltdPties><Cdtr><Nm>Example Water</Nm></Cdtr></RltdPties>
            <RmtInf><Ustrd>Q2</Ustrd></RmtInf>
          </TxDtls>
        </NtryDtls>
      </Ntry>
      <Ntry>
        <Amt Ccy="EUR">4.90</Amt>
        <CdtDbtInd>DBIT</CdtDbtInd>
        <Sts>BOOK</Sts>
        <BookgDt><Dt>2026-04-13</Dt></BookgDt>
        <ValDt><Dt>2026-04-13</Dt></ValDt>
        <AcctSvcrRef>0000903</AcctSvcrRef>
        <BkTxCd><Prtry><Cd>FEE</Cd></Prtry></BkTxCd>
      </Ntry>
      <AddtlStmtInf>New fees apply from May.</AddtlStmtInf>
    </Stmt>
    <Stmt>
      <Id>CHF-0019</Id>
      <CreDtTm>2026-04-13T22:05:00+02:00</CreDtTm>
      <Acct><Id><IBAN>CH0000000000000000555</IBAN></Id><Ccy>CHF</Ccy></Acct>
      <Bal>
        <Tp><CdOrPrtry><Cd>OPBD</Cd></CdOrPrtry></Tp>
        <Amt Ccy="CHF">50.00</Amt>
        <CdtDbtInd>CRDT</CdtDbtInd>
        <Dt><Dt>2026-04-12</Dt></Dt>
      </Bal>
      <Bal>
        <Tp><CdOrPrtry><Cd>CLBD</Cd></CdOrPrtry></Tp>
        <Amt Ccy="CHF">25.25</Amt>
        <CdtDbtInd>DBIT</CdtDbtInd>
        <Dt><Dt>2026-04-13</Dt></Dt>
      </Bal>
      <Ntry>
        <Amt Ccy="CHF">75.25</Amt>
        <CdtDbtInd>DBIT</CdtDbtInd>
        <Sts>BOOK</Sts>
        <BookgDt><Dt>2026-04-13</Dt></BookgDt>
        <ValDt><Dt>2026-04-13</Dt></ValDt>
        <AcctSvcrRef>0000904</AcctSvcrRef>
        <BkTxCd><Prtry><Cd>TRANSFER</Cd></Prtry></BkTxCd>
        <NtryDtls>
          <TxDtls>
            <RltdPties><Cdtr><Nm>Example Freight</Nm></Cdtr></RltdPties>
            <RmtInf><Ustrd>Order 88</Ustrd></RmtInf>
          </TxDtls>
        </NtryDtls>
      </Ntry>
    </Stmt>
  </BkToCstmrStmt>
</Document>
