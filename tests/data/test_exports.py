"""One set of readings, written as weather services, road agencies and loggers export theirs. No setting is given."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from helpers import read, write

IDS = ("10384", "10400", "10512")
TIMES = pd.date_range("2023-01-30", periods=96, freq="1h")
RANDOM = np.random.default_rng(0)
READINGS = RANDOM.normal(8, 6, (96, 3)).round(1)
READINGS[[7, 8, 30, 51, 52, 53, 70], [0, 0, 0, 1, 1, 1, 2]] = np.nan
OTHERS = RANDOM.integers(30, 99, READINGS.shape)


class Export(NamedTuple):
    """In a row, `t` is the time, `v` the reading, `w` another variable's, `n` a counter and `y` the latitude.

    `e` is an hour earlier, and `h` its hour counted from 1 to 24.
    """

    variable: str
    head: str
    row: str
    gap: str = ""
    file: str = "export.csv"  # with {id} in it, there is a file for each station
    tail: str = ""
    decimal: str = "."


EXPORTS = {
    "local and universal time, and remarks beside each reading": Export(
        "Sample Measurement",
        '"State Code","Site Num","POC","Latitude","Longitude","Datum","Date Local","Time Local","Date GMT","Time GMT",'
        '"Sample Measurement","Units of Measure","Qualifier","Date of Last Change"',
        '"06","{id}",1,{y},-118.2,"WGS84","{t:%F}","{t:%H:%M}","{t:%F}","{t:%H:%M}",{v},"ppb","","2023-06-01"',
    ),
    "a row for each variable, with units and places": Export(
        "pm25",
        "location_id,sensors_id,location,datetime,lat,lon,parameter,units,value",
        "{id},7{id},Park-{id},{t:%FT%T}+00:00,{y},4.2,pm25,µg/m³,{v}\n"
        "{id},8{id},Park-{id},{t:%FT%T}+00:00,{y},4.2,o3,ppm,{w}",
    ),
    "a buoy's aligned columns under two rows of comments": Export(
        "ATMP",
        "#YY  MM DD hh mm WDIR  ATMP\n#yr  mo dy hr mn degT  degC",
        "{t:%Y %m %d %H %M} {w:4} {v:>5}",
        "999.0",
        "{id}h2023.txt",
    ),
    "a logger's four header rows": Export(
        "AirTC_Avg",
        '"TOA5","{id}","CR1000","1234","CR1000.Std.32","CPU:met.CR1","567","Hourly"\n'
        '"TIMESTAMP","RECORD","AirTC_Avg","RH"\n"TS","RN","Deg C","%"\n"","","Avg","Smp"',
        '"{t:%F %T}",{n},{v},{w}',
        '"NAN"',
        "{id}_Hourly.dat",
    ),
    "a river gauge's comments, row of formats and approval codes": Export(
        "69928_00060",
        "# Provisional data\n# Retrieved 2023-06-01 10:00:00\n#\n"
        "agency_cd\tsite_no\tdatetime\ttz_cd\t69928_00060\t69928_00060_cd\n5s\t15s\t20d\t6s\t14n\t10s",
        "AGY\t{id}\t{t:%F %H:%M}\tEST\t{v}\tP",
        "Ice",
        "flow.txt",
    ),
    "the station's facts as a small table above the readings": Export(
        "temperature_2m",
        "latitude,longitude,elevation,utc_offset_seconds,timezone\n{y},13.4,38.0,0,GMT\n\n"
        "time,temperature_2m (°C),relative_humidity_2m (%)",
        "{t:%FT%H:%M},{v},{w}",
        "NaN",
        "meteo-{id}.csv",
    ),
    "a fenced preamble, and a column for each part of the date": Export(
        "T2M",
        "-BEGIN HEADER-\nHourly data\nDates (month/day/year): 01/30/2023 through 02/02/2023\n"
        "Location: Latitude {y} Longitude 4.2\nValue for missing data: -999\n-END HEADER-\nYEAR,MO,DY,HR,T2M,RH2M",
        "{t.year},{t.month},{t.day},{t.hour},{v},{w}",
        "-999",
        "point_{id}.csv",
    ),
    "notes to the right of the first rows": Export(
        "Lufttemperatur",
        "Stationsnamn;Stationsnummer;Mäthöjd\nAby;{id};2.0\n\nTidsperiod (fr.o.m);Tidsperiod (t.o.m);Höjd\n"
        "2008-11-01 00:00:00;2023-05-01 06:00:00;329.0\n\nDatum;Tid (UTC);Lufttemperatur;Kvalitet;;Tidsutsnitt:",
        "{t:%F;%T};{v};G{note}",
        file="opendata_1_{id}_20230601.csv",
    ),
    "metadata rows between markers": Export(
        "air_temperature",
        "Conventions,G,CSV,1\ntitle,G,hourly weather\nlong_name,ob_time,Date and time of observation,1\n"
        "date_valid,G,2023-01-01 00:00:00,2023-12-31 23:59:59\ndata\n"
        "ob_time,id,id_type,src_id,version_num,air_temperature,air_temperature_q,rltv_hum",
        "{t:%F %T},{id},WMO,708,1,{v},1,{w}",
        "NA",
        "hourly_{id}_2023.csv",
        "end data\n",
    ),
    "a date with its parts repeated, and a flag for each variable": Export(
        "Temp",
        '"Longitude (x)","Latitude (y)","Station Name","Climate ID","Date/Time (LST)","Year","Month","Day",'
        '"Time (LST)","Temp (°C)","Temp Flag","Rel Hum (%)","Rel Hum Flag","Weather"',
        '"-79.4","{y}","{id}","6{id}","{t:%F %H:%M}","{t:%Y}","{t:%m}","{t:%d}","{t:%H:%M}","{v}","","{w}","","NA"',
        file="climate_hourly_{id}_01-2023.csv",
    ),
    "a row counter, date parts, and the station last": Export(
        "TEMP",
        '"No","year","month","day","hour","PM2.5","TEMP","wd","station"',
        '{n},{t.year},{t.month},{t.day},{t.hour},{w},{v},"NNW","{id}"',
        "NA",
        "air_{id}_20230130-20230202.csv",
    ),
    "hours from 1 to 24 under a commented header": Export(
        "T",
        "BRON: weerdienst\nOpmerking: door verplaatsingen, zijn deze reeksen inhomogeen\n\n"
        "T = Temperatuur (in graden Celsius)\n\n# STN,YYYYMMDD,   HH,    T,    U\n",
        "  {id},{e:%Y%m%d},{h:5},{v:>5},{w:5}",
    ),
    "hours that went through a float column": Export(
        "load", "zone,date,hour,load,price", "{id},{t:%F},{t.hour}.0,{v},{w}"
    ),
    "hours that end at 24:00": Export(
        "Ozone", "Date,Time,Site,Ozone,Status", "{e:%d-%m-%Y},{h:02}:00,{id},{v},V ugm-3"
    ),
    "padded cells and an end-of-record column": Export(
        "TT_TU",
        "STATIONS_ID;MESS_DATUM;QN_9;TT_TU;RF_TU;eor",
        "{id:>11};{t:%Y%m%d%H};    3;{v:>6};{w:6};eor",
        "-999",
        "produkt_stunde_20230130_20230202_{id}.txt",
    ),
    "French names and twelve-digit stamps": Export(
        "T",
        "NUM_POSTE;NOM_USUEL;LAT;LON;ALTI;AAAAMMJJHH;T;QT;U;QU",
        "{id};BOURG-{id};{y};5.3;250;{t:%Y%m%d%H};{v};1;{w};1",
    ),
    "decimal commas, and hours written like 0800 UTC": Export(
        "TEMPERATURA DO AR",
        "REGIAO:;SE\nESTACAO:;CENTRO\nCODIGO (WMO):;{id}\nLATITUDE:;-23,49\nDATA DE FUNDACAO:;25/07/06\n"
        "Data;Hora UTC;TEMPERATURA DO AR (°C);UMIDADE (%);",
        "{t:%Y/%m/%d};{t:%H%M} UTC;{v};{w};",
        file="estacao_{id}_01-01-2023_A_31-12-2023.csv",
        decimal=",",
    ),
    "spans of time": Export(
        "Actual Load",
        '"Time (CET)","Area","Actual Load [MW]"',
        '"{t:%d.%m.%Y %H:%M} - {later:%d.%m.%Y %H:%M}","{id}","{v}"',
        "n/e",
    ),
    "the start and the end of each count": Export(
        "speed",
        "detector_id,start_time,end_time,speed,volume",
        "{id},{t:%FT%T},{later:%FT%T},{v},{w}",
    ),
    "months by name, with the day of the week": Export(
        "Hourly_Counts",
        "ID,Date_Time,Year,Month,Mdate,Day,Time,Sensor_ID,Sensor_Name,Hourly_Counts",
        '{n}{id},"{t:%B %d, %Y %I:%M:%S %p}",{t:%Y,%B},{t.day},{t:%A},{t.hour},{id},Bridge {id},{v}',
    ),
    "a detector report with totals of each lane": Export(
        "Avg mph",
        "Site Name,Report Date,Time Period Ending,Time Interval,0 - 520 cm,Avg mph,Total Volume",
        "{id},{t:%d/%m/%Y} 00:00:00,{t:%T},{t.hour},{w},{v},{w}",
    ),
    "a day's number and the seconds since its midnight": Export(
        "speed", "day,interval,detid,flow,speed,city", "{t:%F},{seconds},{id},{w},{v},bern"
    ),
    "a time series database's annotations": Export(
        "temp",
        "#group,false,false,true,true,false,false,true,true,true\n#default,mean,,,,,,,,\n"
        ",result,table,_start,_stop,_time,_value,_field,_measurement,sensor_id",
        ",,0,2023-01-30T00:00:00Z,2023-02-03T00:00:00Z,{t:%FT%T}Z,{v},temp,air,{id}\n"
        ",,1,2023-01-30T00:00:00Z,2023-02-03T00:00:00Z,{t:%FT%T}Z,{w},humidity,air,{id}",
    ),
    "a home logger's seconds since 1970": Export("temp", "ts,device,humidity,temp", "{epoch}.0,{id},{w},{v}"),
    "a flux tower's twelve-digit start and end": Export(
        "TA",
        "# Site: {id}\n# Version: 1-5\nTIMESTAMP_START,TIMESTAMP_END,TA,RH",
        "{t:%Y%m%d%H%M},{later:%Y%m%d%H%M},{v},{w}",
        "-9999",
        "tower_{id}_HH.csv",
    ),
    "a station's name after its number, both repeated": Export(
        "HourlyDryBulbTemperature",
        '"STATION","DATE","LATITUDE","LONGITUDE","ELEVATION","NAME","REPORT_TYPE","SOURCE","HourlyDryBulbTemperature"',
        '"{id}","{t:%FT%T}","{y}","-73.9","42.7","PARK {id}, NY US","FM-15","7","{v}"',
    ),
    "Chinese names": Export("气温", "站号,时间,气温,湿度", "{id},{t.year}/{t.month}/{t.day} {t.hour}:00,{v},{w}"),
    "dates with Japanese units": Export("気温", "地点,日時,気温", "{id},{t.year}年{t.month}月{t.day}日{t.hour}時,{v}"),
    "a point between hours and minutes": Export(
        "lämpötila", "asema;aika;lämpötila", "{id};{t.day}.{t.month}.{t.year} {t:%H.%M};{v}", "-", decimal=","
    ),
    "a spreadsheet's hint at the separator": Export("temp", "sep=;\nstation;time;temp", "{id};{t:%d.%m.%Y %H:%M};{v}"),
    "offsets followed by the zone's name, beside seconds since 1970": Export(
        "temp", "dt,dt_iso,city_name,temp,humidity", "{epoch},{t:%F %T} +0000 UTC,{id},{v},{w}"
    ),
    "dates as a spreadsheet counts them, and an hour": Export("x", "station,date,hour,x", "{id},{serial},{t.hour},{v}"),
    "no header, and the date in four columns": Export("4", "", "{t:%Y %m %d %H} {v:>6} {w:6}", "-9999", "{id}-2023"),
    "a day of the year": Export(
        "Tair", "Year,DOY,Hour,Tair,rH", "{t:%Y,%j},{t.hour},{v},{w}", "-9999", "site_{id}.csv"
    ),
}


def rows_of(export, node):
    for n, (t, value, w) in enumerate(zip(TIMES, READINGS[:, node], OTHERS[:, node], strict=True), 1):
        hour = pd.Timedelta("1h")
        fields = {"t": t, "e": t - hour, "h": (t - hour).hour + 1, "later": t + hour, "n": n, "w": w}
        fields |= {"seconds": 3600 * t.hour, "epoch": int(t.timestamp()), "note": ";;Kontrollerade data" * (n < 4)}
        fields["serial"] = (t - pd.Timestamp("1899-12-30")).days
        spelled = export.gap if np.isnan(value) else str(value).replace(".", export.decimal)
        yield export.row.format(v=spelled, id=IDS[node], y=50.5 + node, **fields) + "\n"


@pytest.mark.parametrize("kind", EXPORTS)
def test_an_export_is_read_as_it_is(tmp_path, kind):
    export = EXPORTS[kind]
    for nodes in [[0], [1], [2]] if "{id}" in export.file else [[0, 1, 2]]:
        own = {"id": IDS[nodes[0]], "y": 50.5 + nodes[0]}
        rows = "".join(row for node in nodes for row in rows_of(export, node))
        write(tmp_path, f"{export.head.format(**own)}\n{rows}{export.tail}", export.file.format(**own))
    panel = read(tmp_path)
    assert [station in node for station, node in zip(IDS, panel.nodes, strict=True)] == [True] * 3
    assert (panel.clock.start.tz_localize(None), panel.clock.step) == (TIMES[0], pd.Timedelta("1h"))
    np.testing.assert_array_equal(panel.values[:, :, panel.variables.index(export.variable)], READINGS.astype("f4"))
